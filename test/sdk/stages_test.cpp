// Accounts through a pool of stages.
#include "contract/reading.hpp"

namespace framecast::test {
namespace {

/// Three stages that share the rig's stream, and one subscriber to their results.
class Pool {
 public:
  Pool(const Rig& rig, const Stage::Work& work)
      : results_(rig.client().subscriber(kResults, {.publishers = 3})) {
    for (std::uint64_t source = 1; source <= 3; ++source) {
      SubscriberOptions input = rig.reading(Delivery::worker, 2);
      input.restart_limit = kPatience;
      stages_.emplace_back(rig.client().subscriber(Rig::kStream, input),
                           rig.client().publisher(kResults, {.frame_bytes = 1, .source = source}), work);
      runs_.push_back(std::async(std::launch::async, [&stage = stages_.back()] { return stage.run(); }));
    }
    reading_ = std::async(std::launch::async, [this] { read(); });
  }

  /// The subscriber's outcome, once every stage has finished well.
  Outcome await_end() {
    for (auto& run : runs_) CHECK(run.get());
    reading_.get();
    const Result<Frame> end = results_.next(kPatience);
    CHECK((end.cause() == ErrorCause::frames_lost) == (end.outcome() == Outcome::failed));
    return end.outcome();
  }

  std::atomic<std::size_t> frames = 0;
  std::map<Missed::Cause, std::uint64_t> lost;
  std::vector<Event> crashes;

 private:
  static constexpr const char* kResults = "test/results";

  void read() {
    while (Result<Item> item = results_.receive(kPatience)) {
      const auto* event = std::get_if<Event>(&*item);
      if (event == nullptr) {
        ++frames;
      } else if (event->kind == Event::Kind::missed) {
        lost[event->missed.cause] += event->missed.count;
      } else if (event->kind == Event::Kind::upstream_failed) {
        crashes.push_back(*event);
      }
    }
  }

  Subscriber results_;
  std::deque<Stage> stages_;
  std::vector<std::future<Result<>>> runs_;
  std::future<void> reading_;
};

using Losses = std::map<Missed::Cause, std::uint64_t>;

TEST_CASE("a pool reports a source's drop once", "[sdk]") {
  const Rig rig(GENERATE(from_range(host_routes())), Workload::random({100}, 60));
  CAPTURE(rig.route);
  const auto worker = rig.worker();
  Pool pool(rig, [](Stage::Job&) {});
  Publisher publisher = rig.publisher();
  publish_range(rig, publisher, *worker, 0, 20);
  publisher.declare_dropped(5);
  publish_range(rig, publisher, *worker, 25, 58);
  publisher.declare_dropped(2);
  CHECK(publisher.finish(kPatience));
  CHECK(pool.await_end() == Outcome::ended);
  CHECK(pool.frames == 53);
  CHECK(pool.lost == Losses{{Missed::Cause::source, 7}});
}

TEST_CASE("a frame that makes the work throw ends no worker, and is lost downstream", "[sdk]") {
  const Rig rig(GENERATE(from_range(host_routes())), Workload::random({100}, 60));
  const std::uint64_t poison = GENERATE(7U, 59U);
  CAPTURE(rig.route, poison);
  const auto worker = rig.worker();
  Pool pool(rig, [&](Stage::Job& job) { require(job.input.sequence() != poison, "a bad frame"); });
  Publisher publisher = rig.publisher();
  rig.work.publish_all(publisher, *worker);
  CHECK(pool.await_end() == Outcome::failed);
  CHECK(pool.frames == 59);
  CHECK(pool.lost == Losses{{Missed::Cause::attempts, 1}});
  CHECK(publisher.stats().given_up == 1);
}

TEST_CASE("a source's crash reaches the subscribers beyond a pool, though it starts again", "[sdk]") {
  const Rig rig(GENERATE(from_range(host_routes())), Workload::random({100}, 10));
  CAPTURE(rig.route);
  const auto worker = rig.worker();
  Pool pool(rig, [](Stage::Job&) {});
  Publisher first = rig.publisher();
  publish_range(rig, first, *worker, 0, 10);
  CHECK(first.flush(kPatience));
  first.abort();
  Publisher second = rig.publisher();
  rig.work.publish_all(second, *worker);
  CHECK(pool.await_end() == Outcome::ended);
  CHECK(pool.frames == 20);
  REQUIRE_FALSE(pool.crashes.empty());
  CHECK(pool.crashes[0].source == rig.options().source);
  check_contains(pool.crashes[0].message, "the rest is unknown");
}

}  // namespace
}  // namespace framecast::test
