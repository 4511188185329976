#pragma once

#include "sdk/rig.hpp"

namespace framecast::test {

inline constexpr std::array kDeliveries{Delivery::lossless, Delivery::best_effort, Delivery::latest,
                                        Delivery::worker};

/// All that one subscriber had from one publisher.
struct Story {
  std::vector<std::uint64_t> frames;
  std::vector<Missed> missed;
  std::vector<Missed> group_missed;
  /// Each with the first sequence number that was not yet accounted for.
  std::vector<std::pair<Marker, std::uint64_t>> markers;
  std::optional<std::uint64_t> next;
  bool joined = false;
  bool finished = false;
  std::string failure;
};

using Stories = std::map<std::uint64_t, Story>;  // By epoch.

inline void require(bool condition, const char* fault) {
  if (!condition) throw Error(ErrorCode::system, fault);
}

inline void add_event(Story& story, const Event& event) {
  require(story.joined != (event.kind == Event::Kind::joined) && !story.finished,
          "an event came out of order");
  story.joined = true;
  story.finished = event.kind == Event::Kind::finished || event.kind == Event::Kind::failed;
  if (event.kind == Event::Kind::failed) story.failure = event.message;
  if (event.kind == Event::Kind::marker) story.markers.emplace_back(event.marker, story.next.value_or(0));
  if (event.kind == Event::Kind::group_missed) story.group_missed.push_back(event.missed);
  if (event.kind != Event::Kind::missed) return;
  require(event.missed.count > 0 && story.next.value_or(event.missed.first) == event.missed.first,
          "a gap is misplaced");
  story.missed.push_back(event.missed);
  story.next = event.missed.first + event.missed.count;
}

/// Reads to the end, and marks each frame done. Throws unless every frame is right, and unless each
/// publisher's frames and gaps follow each other with no overlap or hole and add up to the subscriber's
/// account.
inline Stories read_to_end(Subscriber& subscriber, const Workload& work, Worker& worker) {
  Stories stories;
  for (;;) {
    Result<Item> item = subscriber.receive(kPatience, worker.stream());
    require(item.outcome() != Outcome::timed_out, "the stream did not end");
    if (!item) break;
    if (const auto* event = std::get_if<Event>(&*item)) {
      add_event(stories[event->epoch], *event);
      continue;
    }
    auto& frame = std::get<Frame>(*item);
    Story& story = stories[frame.epoch()];
    require(story.joined && !story.finished && story.next.value_or(frame.sequence()) == frame.sequence(),
            "a frame is misplaced");
    work.check(frame, worker, frame.sequence());
    story.frames.push_back(frame.sequence());
    story.next = frame.sequence() + 1;
    frame.done();
  }
  require(worker.failures() == 0, "a payload was wrong");
  for (const Account& account : subscriber.accounts()) {
    const Story& story = stories[account.epoch];
    std::array<std::uint64_t, 2> sums{};
    for (const Missed& missed : story.missed) sums.at(missed.lost() ? 1 : 0) += missed.count;
    require(story.finished && account.delivered == story.frames.size() && account.skipped == sums[0] &&
                account.lost == sums[1] &&
                account.first + account.published == story.next.value_or(account.first),
            "the account differs from what was received");
  }
  return stories;
}

/// The same, on another thread.
inline std::future<Stories> follow(const Rig& rig, Subscriber& subscriber) {
  return std::async(std::launch::async, [&rig, &subscriber, worker = rig.worker()] {
    return read_to_end(subscriber, rig.work, *worker);
  });
}

inline Publisher publisher_with(const Rig& rig, const std::function<void(PublisherOptions&)>& change) {
  PublisherOptions options = rig.options();
  change(options);
  if (options.live) expect_torn_reads();
  return rig.client().publisher(Rig::kStream, options);
}

inline Publisher publisher_with(const Rig& rig, std::size_t slots) {
  return publisher_with(rig, [&](PublisherOptions& options) { options.slots = slots; });
}

inline void publish_range(const Rig& rig, Publisher& publisher, Worker& worker, std::size_t first,
                          std::size_t end) {
  for (; first < end; ++first) rig.work.publish(publisher, worker, first);
}

}  // namespace framecast::test
