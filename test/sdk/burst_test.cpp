// Small frames that come back to back take a way of their own through the publisher, if the build is fast
// enough. Nothing that a user sees may show which way they took.
#include "contract/reading.hpp"

namespace framecast::test {
namespace {

constexpr std::size_t kWindow = 256;

Route any_route() {
  return {GENERATE(Transport::local, Transport::udp, Transport::tcp, Transport::rdma), "host"};
}

std::uint64_t publish_number(Publisher& publisher, std::uint64_t number) {
  Slot slot = *publisher.acquire(kPatience);
  *slot.as<std::uint64_t>() = number;
  return publisher.publish(std::move(slot));
}

TEST_CASE("markers, declared losses and dropped slots keep their places in a burst", "[sdk][burst]") {
  const Rig rig(any_route(), Workload::random({64, 0, 17}, 2000));
  CAPTURE(rig.route);
  const auto worker = rig.worker();
  Publisher publisher = publisher_with(rig, kWindow);
  Subscriber subscriber = rig.subscriber(kWindow);
  auto read = follow(rig, subscriber);
  for (std::size_t first = 0; first < 2000; first += 200) {
    publish_range(rig, publisher, *worker, first, first + 50);
    CHECK(publisher.stats().published == first + 50);
    publish_range(rig, publisher, *worker, first + 50, first + 100);
    publisher.mark({});
    publish_range(rig, publisher, *worker, first + 100, first + 130);
    std::ignore = publisher.acquire(kPatience);
    publish_range(rig, publisher, *worker, first + 130, first + 160);
    publisher.declare_dropped(3);
    publish_range(rig, publisher, *worker, first + 163, first + 200);
  }
  CHECK(publisher.finish(kPatience));
  CHECK(publisher.acquire({}).outcome() == Outcome::ended);

  const Story story = read.get().at(publisher.epoch());
  CHECK(story.frames.size() == 1970);
  REQUIRE(std::pair(story.markers.size(), story.missed.size()) == std::pair(10UL, 10UL));
  for (std::size_t round = 0; round < 10; ++round) {
    CHECK(story.markers[round].second == 200 * round + 100);
    CHECK(std::pair(story.missed[round].first, story.missed[round].count) ==
          std::pair(200 * round + 160, 3UL));
  }
}

TEST_CASE("a burst's last frames need no further call, and then the whole window is free", "[sdk][burst]") {
  const Rig rig(any_route(), Workload::random({8}, 1));
  CAPTURE(rig.route);
  Publisher publisher = publisher_with(rig, kWindow);
  Subscriber subscriber = rig.subscriber(kWindow);
  for (std::uint64_t first = 0; first < 1000; first += 100) {
    for (std::uint64_t number = first; number < first + 100; ++number) publish_number(publisher, number);
    for (std::uint64_t number = first; number < first + 100; ++number)
      REQUIRE(*subscriber.next(kPatience)->as<std::uint64_t>() == number);
  }
  std::vector<Slot> slots;
  while (slots.size() < kWindow) REQUIRE(publisher.acquire(slots, kWindow, kPatience));
  CHECK(publisher.acquire({}).outcome() == Outcome::timed_out);
  std::ranges::sort(slots, {}, &Slot::index);
  CHECK(std::ranges::adjacent_find(slots, {}, &Slot::index) == slots.end());
}

TEST_CASE("frames of threads that publish at once have the sequence numbers that those were told",
          "[sdk][burst]") {
  constexpr std::size_t kThreads = 3;
  constexpr std::size_t kEach = 2000;
  const Rig rig(any_route(), Workload::random({8}, 1));
  CAPTURE(rig.route);
  Publisher publisher = publisher_with(rig, kWindow);
  Subscriber subscriber = rig.subscriber(kWindow);
  std::vector<std::uint64_t> told(kThreads * kEach);
  std::vector<std::uint64_t> seen(told.size());
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (std::size_t first = 0; first < told.size(); first += kEach) {
      threads.emplace_back([&, first] {
        for (std::size_t number = first; number < first + kEach; ++number)
          told[number] = publish_number(publisher, number);
      });
    }
    for (std::uint64_t sequence = 0; sequence < seen.size(); ++sequence)
      seen.at(*subscriber.next(kPatience)->as<std::uint64_t>()) = sequence;
  }
  CHECK(seen == told);
}

TEST_CASE("bursts and dropped slots leave a guest three quarters of the window", "[sdk][burst]") {
  const Rig rig(any_route(), Workload::random({8}, 1));
  CAPTURE(rig.route);
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) {
    options.slots = kWindow;
    options.live = true;
  });
  Subscriber guest = rig.subscriber();
  const std::uint64_t length = GENERATE(8U, 1000U);
  CAPTURE(length);
  constexpr std::uint64_t kPause = kWindow * 3 / 4;
  for (std::uint64_t first = 0; first < 4 * kPause; first += kPause) {
    for (std::uint64_t number = first; number < first + kPause; ++number) {
      publish_number(publisher, number);
      if (number % length != 0) continue;
      std::vector<Slot> dropped;
      REQUIRE(publisher.acquire(dropped, 8, kPatience));
      std::this_thread::sleep_for(1ms);
    }
    for (std::uint64_t number = first; number < first + kPause; ++number)
      REQUIRE(*guest.next(kPatience)->as<std::uint64_t>() == number);
  }
}

TEST_CASE("no slot is lent after a burst while a required subscriber is missing", "[sdk][burst]") {
  const Rig rig(any_route(), Workload::random({8}, 1));
  CAPTURE(rig.route);
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) {
    options.slots = kWindow;
    options.required = {"recorder"};
  });
  SubscriberOptions recording = rig.reading(Delivery::lossless, kWindow);
  recording.name = "recorder";
  Subscriber recorder = rig.client().subscriber(Rig::kStream, recording);
  for (std::uint64_t number = 0; number < 50; ++number) publish_number(publisher, number);
  recorder.abort();
  REQUIRE(eventually([&] { return publisher.stats().subscribers == 0; }));
  check_contains(publisher.acquire({}).message(), "is missing");
  publisher.abort();
}

}  // namespace
}  // namespace framecast::test
