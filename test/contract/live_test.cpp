// What a live source promises to its guests, on every transport.
#include "contract/reading.hpp"

namespace framecast::test {
namespace {

Publisher live_publisher(const Rig& rig, std::size_t slots, const std::vector<std::string>& required = {}) {
  return publisher_with(rig, [&](PublisherOptions& options) {
    options.slots = slots;
    options.live = true;
    options.required = required;
    options.stall_limit = kForever;
  });
}

TEST_CASE("a guest that stops reading holds nobody back, and fails with the ranges that it lost",
          "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({9000, 10}, 200));
  const auto worker = rig.worker();
  Publisher publisher = live_publisher(rig, 16, {"recorder"});
  SubscriberOptions recording = rig.reading(Delivery::lossless);
  recording.name = "recorder";
  Subscriber recorder = rig.client().subscriber(Rig::kStream, recording);
  Subscriber guest = rig.subscriber();
  auto recorded = follow(rig, recorder);
  publish_range(rig, publisher, *worker, 0, 200);
  REQUIRE(eventually([&] { return recorder.stats().delivered == 200; }));

  auto read = follow(rig, guest);
  CHECK(publisher.finish(kPatience));
  CHECK(recorded.get().at(publisher.epoch()).missed.empty());
  const Story story = read.get().at(publisher.epoch());
  CHECK(story.frames.back() == 199);
  REQUIRE_FALSE(story.missed.empty());
  for (const Missed& missed : story.missed) CHECK(missed.cause == Missed::Cause::lagged);
  CHECK(guest.stats().delivered + guest.stats().lost == 200);
  const Result<Frame> end = guest.next(kPatience);
  CHECK(end.outcome() == Outcome::failed);
  CHECK(end.message() == guest.loss());
  const Missed& first = story.missed[0];
  const std::string last = first.count > 1 ? fmt::format("-{}", first.first + first.count - 1) : "";
  check_contains(end.message(), fmt::format("lost: {}{} (lagged)", first.first, last));
  CHECK(recorder.next(kPatience).outcome() == Outcome::ended);
  CHECK(publisher.stats().abandoned_subscribers == 0);
}

TEST_CASE("a guest that pauses for less than the window loses nothing", "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({9000, 10}, 160));
  const auto worker = rig.worker();
  Publisher publisher = live_publisher(rig, 64);
  Subscriber guest = rig.subscriber();
  for (std::size_t first = 0; first < 160; first += 40) {
    publish_range(rig, publisher, *worker, first, first + 40);
    for (std::size_t number = first; number < first + 40; ++number)
      rig.work.check(*guest.next(kPatience, worker->stream()), *worker, number);
  }
  CHECK(publisher.finish(kPatience));
  CHECK(guest.next(kPatience).outcome() == Outcome::ended);
  CHECK(worker->failures() == 0);
}

TEST_CASE("workers that hang do not stop a live source, and their group's account has what it lost",
          "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({5000}, 100));
  const auto worker = rig.worker();
  Publisher publisher = live_publisher(rig, 16);
  Subscriber member = rig.subscriber(Delivery::worker, 2);
  publish_range(rig, publisher, *worker, 0, 100);
  auto reading = follow(rig, member);
  CHECK(publisher.finish(kPatience));

  const Story story = reading.get().at(publisher.epoch());
  const GroupAccount group = publisher.groups().at(0);
  CHECK(std::tuple(group.published, group.delivered) == std::tuple(100U, story.frames.size()));
  CHECK(group.lost >= 100 - 16);
  std::uint64_t told = 0;
  for (const Missed& missed : story.group_missed)
    told += missed.cause == Missed::Cause::lagged ? missed.count : 0;
  CHECK(told == group.lost);
}

TEST_CASE("a live publisher of one slot is refused", "[sdk]") {
  const Rig rig({Transport::udp, "host"}, Workload::random({100}, 1));
  check_contains(error_of([&] { live_publisher(rig, 1); }), "at least 2 slots");
}

}  // namespace
}  // namespace framecast::test
