// What worker groups promise, and what a publisher can ask of its subscribers, on every transport.
#include "contract/reading.hpp"

namespace framecast::test {
namespace {

Subscriber worker_of(const Rig& rig, const std::string& group, std::size_t slots = 0) {
  SubscriberOptions options = rig.reading(Delivery::lossless, slots);
  options.group = group;
  return rig.client().subscriber(Rig::kStream, options);
}

TEST_CASE("each group gets each frame once, and every worker gets the markers", "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({12'000, 7}, 90));
  const auto worker = rig.worker();
  Publisher publisher = publisher_with(rig, 8);
  std::array workers{worker_of(rig, "a"), worker_of(rig, "a"), worker_of(rig, "a"), worker_of(rig, "b")};
  std::array readings{follow(rig, workers[0]), follow(rig, workers[1]), follow(rig, workers[2]),
                      follow(rig, workers[3])};
  publish_range(rig, publisher, *worker, 0, 45);
  publisher.mark({});
  publish_range(rig, publisher, *worker, 45, 90);
  CHECK(publisher.finish(kPatience));

  std::array<std::multiset<std::uint64_t>, 2> by_group;
  for (std::size_t i = 0; i < workers.size(); ++i) {
    const Story story = readings.at(i).get().at(publisher.epoch());
    by_group.at(i / 3).insert(story.frames.begin(), story.frames.end());
    CHECK_FALSE(story.frames.empty());
    CHECK(story.markers.at(0).second == 45);
    CHECK(workers.at(i).stats().published == 90);
    for (const Missed& missed : story.missed) CHECK(missed.cause == Missed::Cause::other_worker);
  }
  CHECK(by_group[0] == by_group[1]);
  CHECK(by_group[1].size() == 90);
  for (const GroupAccount& group : publisher.groups()) {
    CHECK(std::tuple(group.published, group.delivered, group.redelivered) == std::tuple(90U, 90U, 0U));
  }
}

TEST_CASE("a rejected frame goes to another worker, flagged, until the attempt limit", "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({12'000}, 2));
  const auto user = rig.worker();
  Publisher publisher = rig.publisher();
  std::array workers{worker_of(rig, "pool"), worker_of(rig, "pool")};
  const auto take = [&](std::size_t who, std::uint64_t number, unsigned attempt) {
    Frame frame = *workers.at(who).next(kPatience, user->stream());
    rig.work.check(frame, *user, number);
    CHECK(frame.attempt() == attempt);
    return frame;
  };
  rig.work.publish(publisher, *user, 0);
  take(0, 0, 1);
  take(1, 0, 2);
  take(0, 0, 3);
  REQUIRE(eventually([&] { return publisher.groups().at(0).lost == 1; }));
  rig.work.publish(publisher, *user, 1);
  take(1, 1, 1);
  take(0, 1, 2).done();
  CHECK(publisher.finish(kPatience));

  const GroupAccount group = publisher.groups().at(0);
  CHECK(std::tuple(group.published, group.delivered, group.redelivered) == std::tuple(2U, 1U, 3U));
  CHECK(group.missed == std::vector<Missed>{{0, 1, Missed::Cause::attempts}});
  CHECK(workers[0].stats().redelivered == 2);
  CHECK(user->failures() == 0);
}

TEST_CASE("a worker may keep a frame that it has judged", "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({12'000}, 20));
  const auto user = rig.worker();
  Publisher publisher = publisher_with(rig, 8);
  Subscriber only = worker_of(rig, "pool", 3);
  rig.work.publish(publisher, *user, 0);
  Frame rejected = *only.next(kPatience, user->stream());
  rejected.judge(false, user->stream());
  rejected.judge(true, user->stream());
  Frame kept = *only.next(kPatience, user->stream());
  CHECK(std::tuple(kept.sequence(), kept.attempt()) == std::tuple(0U, 2U));
  rejected.release(user->stream());
  kept.judge(true, user->stream());

  std::optional<Frame> last;
  for (std::uint64_t number = 1; number < 20; ++number) {
    rig.work.publish(publisher, *user, number);
    last = *only.next(kPatience, user->stream());
    rig.work.check(*last, *user, number);
    last->judge(true, user->stream());
  }
  CHECK(publisher.finish(kPatience));
  const GroupAccount group = publisher.groups().at(0);
  CHECK(std::tuple(group.delivered, group.lost, group.redelivered) == std::tuple(20U, 0U, 1U));
  rig.work.check(kept, *user, 0);
  CHECK(user->failures() == 0);
}

TEST_CASE("what a worker leaves or stalls on goes to another", "[sdk][contract]") {
  const Route route = GENERATE(from_range(host_routes()));
  const bool stalls = GENERATE(false, true);
  CAPTURE(route, stalls);
  const Rig rig(route, Workload::random({12'000}, 12));
  const auto user = rig.worker();
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) {
    options.slots = 16;
    options.stall_limit = real_card().empty() ? 1s : 5s;
  });
  Subscriber first = worker_of(rig, "pool");
  Subscriber second = worker_of(rig, "pool");
  publish_range(rig, publisher, *user, 0, 12);
  const Frame unfinished = *first.next(kPatience);
  if (!stalls) first.close();

  std::set<std::uint64_t> done;
  while (done.size() < 12) {
    Frame frame = *second.next(kPatience);
    rig.work.check(frame, *user, frame.sequence());
    if (frame.sequence() == unfinished.sequence()) CHECK(frame.attempt() == 2);
    CHECK(done.insert(frame.sequence()).second);
    frame.done();
  }
  CHECK(publisher.finish(kPatience));
  CHECK(publisher.groups().at(0).delivered == 12);
  CHECK(publisher.stats().dropped_subscribers == (stalls ? 1 : 0));
  rig.work.check(unfinished, *user, unfinished.sequence());
  CHECK(user->failures() == 0);
}

TEST_CASE("a group holds the publisher back until its last member leaves", "[sdk][contract]") {
  const Route route = GENERATE(from_range(host_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({100}, 5));
  const auto user = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber only = worker_of(rig, "pool");
  SubscriberOptions other = rig.reading(Delivery::worker);
  other.group = "pool";
  other.attempts = 9;
  check_contains(error_of([&] { std::ignore = rig.client().subscriber(Rig::kStream, other); }),
                 "3 attempts, not 9");
  publish_range(rig, publisher, *user, 0, 4);
  CHECK(publisher.acquire(100ms).outcome() == Outcome::timed_out);
  only.close();
  rig.work.publish(publisher, *user, 4);
  CHECK(publisher.finish(kPatience));
  CHECK(publisher.groups().at(0).missed == std::vector<Missed>{{0, 4, Missed::Cause::broken}});
}

TEST_CASE("nothing is published while a required subscriber is missing", "[sdk][contract]") {
  const Route route = GENERATE(from_range(host_routes()));
  const bool comes_back = GENERATE(true, false);
  CAPTURE(route, comes_back);
  const Rig rig(route, Workload::random({100}, 2));
  const auto user = rig.worker();
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) {
    options.required = {"recorder"};
    options.stall_limit = 300ms;
  });
  const auto named = [&](const char* name, Delivery delivery) {
    SubscriberOptions options = rig.reading(delivery);
    options.name = name;
    return rig.client().subscriber(Rig::kStream, options);
  };
  Subscriber viewer = named("viewer", Delivery::latest);
  CHECK(publisher.wait_for({"viewer"}, kPatience));
  check_contains(publisher.wait_for({"viewer", "recorder"}, 0s).message(), "\"recorder\" is missing");
  check_contains(publisher.acquire(10ms).message(), "the required subscriber \"recorder\" is missing");
  check_contains(error_of([&] { named("recorder", Delivery::latest); }),
                 "is required, so it cannot be latest");

  Subscriber recorder = named("recorder", Delivery::lossless);
  Slot slot = *publisher.acquire(kPatience);
  recorder.close();
  REQUIRE(eventually([&] { return !publisher.wait_for({"recorder"}, 0s); }));
  publisher.publish(std::move(slot));
  CHECK(viewer.next(100ms).outcome() == Outcome::timed_out);
  if (comes_back) {
    recorder = named("recorder", Delivery::lossless);
    std::this_thread::sleep_for(400ms);  // Longer than the stall limit.
    CHECK(recorder.next(kPatience)->sequence() == 0);
    CHECK(viewer.next(kPatience)->sequence() == 0);
    CHECK(publisher.finish(kPatience));
  } else {
    check_contains(publisher.finish(kPatience).message(), "required subscriber \"recorder\" is missing");
    check_contains(viewer.next(kPatience).message(), "were not sent");
  }
}

TEST_CASE("a required subscriber that quits before the last frame fails the end, and a slow one harms nobody",
          "[sdk][contract]") {
  const Route route = GENERATE(from_range(host_routes()));
  const bool quits = GENERATE(true, false);
  CAPTURE(route, quits);
  const Rig rig(route, Workload::random({100}, 6));
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) {
    options.slots = 8;
    options.required = {"recorder"};
    options.stall_limit = real_card().empty() ? 500ms : 3s;
  });
  SubscriberOptions options = rig.reading(Delivery::lossless, 1);
  options.name = "recorder";
  Subscriber recorder = rig.client().subscriber(Rig::kStream, options);
  Subscriber bystander = rig.subscriber(8);
  auto reading = follow(rig, bystander);
  publish_range(rig, publisher, *rig.worker(), 0, 6);
  CHECK(publisher.finish(quits ? 100ms : real_card().empty() ? 800ms : 4s).outcome() == Outcome::timed_out);
  if (quits) {
    recorder.close();
    check_contains(publisher.finish(kPatience).message(), "ended without its required subscriber");
  } else {
    CHECK(follow(rig, recorder).get().at(publisher.epoch()).frames.size() == 6);
    CHECK(publisher.finish(kPatience));
  }
  CHECK(reading.get().at(publisher.epoch()).frames.size() == 6);
}

TEST_CASE("markers do not pass for a stalled subscriber's progress", "[sdk][contract]") {
  const Route route = GENERATE(from_range(host_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({100}, 1));
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) { options.stall_limit = 300ms; });
  const Subscriber stalled = rig.subscriber(1);
  CHECK(eventually([&] {
    if (Result<Slot> slot = publisher.acquire(0s)) {
      publisher.publish(std::move(*slot));
    } else {
      publisher.declare_dropped(1);
    }
    return publisher.stats().dropped_subscribers == 1;
  }));
}

}  // namespace
}  // namespace framecast::test
