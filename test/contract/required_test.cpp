// What a required subscriber is promised, on every transport.
#include "contract/reading.hpp"

namespace framecast::test {
namespace {

Publisher kept_publisher(const Rig& rig, bool live = false) {
  return publisher_with(rig, [&](PublisherOptions& options) {
    options.slots = 16;
    options.required = {"keeper"};
    options.live = live;
  });
}

Subscriber keeper_of(const Rig& rig) {
  SubscriberOptions options = rig.reading(Delivery::lossless, 8);
  options.name = "keeper";
  return rig.client().subscriber(Rig::kStream, options);
}

TEST_CASE("a required subscriber's successor starts at the oldest frame that was not released, as a repeat",
          "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  const bool live = GENERATE(false, true);
  CAPTURE(route, live);
  const Rig rig(route, Workload::random({9000, 10}, 40));
  const auto worker = rig.worker();
  Publisher publisher = kept_publisher(rig, live);
  Subscriber first = keeper_of(rig);
  publish_range(rig, publisher, *worker, 0, 4);
  publisher.mark({});
  publish_range(rig, publisher, *worker, 4, 10);
  std::vector<Frame> held;
  for (std::uint64_t number = 0; number < 6; ++number) {
    Frame frame = *first.next(kPatience, worker->stream());
    CHECK(frame.attempt() == 1);
    if (number == 3) held.push_back(std::move(frame));
  }
  REQUIRE(worker->failures() == 0);
  first.close();

  Subscriber second = keeper_of(rig);
  auto reading = follow(rig, second);
  publish_range(rig, publisher, *worker, 10, 40);
  CHECK(publisher.finish(kPatience));
  const Story story = reading.get().at(publisher.epoch());
  CHECK(story.frames.front() == 3);
  CHECK(story.frames.size() == 37);
  CHECK(story.markers.at(0).second == 4);
  CHECK(second.stats().redelivered == 7);
  CHECK(second.loss().empty());
  rig.work.check(held.front(), *worker, 3);
  CHECK(worker->failures() == 0);
}

TEST_CASE("a publisher finishes only once its required subscriber has released the last frame",
          "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  const bool replaced = GENERATE(false, true);
  CAPTURE(route, replaced);
  const Rig rig(route, Workload::random({100}, 3));
  const auto worker = rig.worker();
  Publisher publisher = kept_publisher(rig);
  Subscriber keeper = keeper_of(rig);
  publish_range(rig, publisher, *worker, 0, 3);
  std::vector<Frame> frames;
  while (frames.size() < 3) frames.push_back(*keeper.next(kPatience, worker->stream()));
  const Result<> early = publisher.finish(100ms);
  CHECK(early.outcome() == Outcome::timed_out);
  check_contains(early.message(), "held back by \"keeper\", 3 frames behind");

  if (replaced) {
    keeper.close();
    keeper = keeper_of(rig);
    CHECK(follow(rig, keeper).get().at(publisher.epoch()).frames.size() == 3);
  }
  frames.clear();
  CHECK(publisher.finish(kPatience));
}

TEST_CASE("a frame that an exception drops goes to the successor, unless the subscriber goes on",
          "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  const bool goes_on = GENERATE(false, true);
  CAPTURE(route, goes_on);
  const Rig rig(route, Workload::random({100}, 3));
  const auto worker = rig.worker();
  Publisher publisher = kept_publisher(rig);
  Subscriber keeper = keeper_of(rig);
  publish_range(rig, publisher, *worker, 0, 3);
  check_contains(
      error_of([&] { require(keeper.next(kPatience, worker->stream())->size() == 0, "the disk is full"); }),
      "the disk is full");
  if (goes_on) CHECK(keeper.next(kPatience, worker->stream()));
  REQUIRE(worker->failures() == 0);
  keeper.close();
  keeper = keeper_of(rig);
  CHECK(keeper.next(kPatience)->sequence() == (goes_on ? 2 : 0));
  publisher.abort();
}

TEST_CASE("frames that a required subscriber never released fail the publisher's end", "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({100}, 3));
  const auto worker = rig.worker();
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) {
    options.required = {"keeper"};
    options.stall_limit = 50ms;
  });
  Subscriber keeper = keeper_of(rig);
  publish_range(rig, publisher, *worker, 0, 3);
  CHECK(publisher.flush(kPatience));
  keeper.close();
  check_contains(publisher.finish(kPatience).message(), "without its required subscriber \"keeper\"");
}

}  // namespace
}  // namespace framecast::test
