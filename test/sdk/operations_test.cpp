// Tickets, cards that cannot multicast, GPUDirect limits, and what members report.
#include "engine/verbs/inventory.hpp"
#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

TEST_CASE("a subscriber with no ticket gets nothing, on any transport", "[sdk]") {
  const Route route = GENERATE(from_range(host_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({100}, 3));
  Publisher publisher = rig.publisher();
  SubscriberOptions options = rig.reading(Delivery::lossless);
  options.name = InProcessControl::kStranger;
  if (route.transport == Transport::rdma) {
    // It is turned away before it has a queue pair, through which it could have READ the window.
    CHECK_FALSE(rig.client().subscriber(Rig::kStream, options).description(500ms));
    CHECK(StandInFabric::counters().connections == 0);
  } else if (route.sealed) {
    // Tickets change with rights, so it may try again.
    CHECK_FALSE(rig.client().subscriber(Rig::kStream, options).description(500ms));
  } else {
    check_contains(error_of([&] { std::ignore = rig.client().subscriber(Rig::kStream, options); }),
                   "no ticket");
  }
  CHECK(publisher.stats().joined == 0);
  Subscriber member = rig.subscriber();
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(rig.drain(member).get().delivered == 3);
}

TEST_CASE("a channel's caller with no ticket is not let in", "[sdk]") {
  const Rig rig({GENERATE(Transport::rdma, Transport::tcp), "host"}, Workload::random({1}, 1));
  const ChannelOptions options{.transport = rig.route.transport};
  const std::string caller = GENERATE(std::string("b"), std::string("b/") + InProcessControl::kStranger);
  Channel listening = rig.client().channel("a", caller, options);
  Channel calling = rig.client().channel(caller, "a", options);
  const bool member = caller == "b";
  CHECK(static_cast<bool>(listening.path(member ? kPatience : 1s)) == member);
  if (!member) CHECK(StandInFabric::counters().connections == 0);
}

TEST_CASE("a card that cannot multicast gets its frames over RC, beside one that can", "[sdk][rdma]") {
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({300'000, 0, 17}, 60));
  Publisher publisher = rig.publisher();
  Subscriber multicast = rig.subscriber();
  StandInFabric::change({.multicast = false});
  Subscriber unicast = rig.subscriber();
  StandInFabric::change({});
  auto first = rig.drain(multicast);
  auto second = rig.drain(unicast);
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(first.get().delivered == 60);
  CHECK(second.get().delivered == 60);
  check_contains(multicast.path().value_or(Path()).why, "GPUDirect");
  check_contains(unicast.path().value_or(Path()).why, "over RC");
  CHECK(unicast.path().value_or(Path()).transport == Transport::rdma);
}

TEST_CASE("an end that the fabric will not let join a group goes over RC", "[sdk][rdma]") {
  const bool publisher_refused = GENERATE(false, true);
  const Rig rig({Transport::rdma, "host"}, Workload::random({30'000}, 3), {.joins = !publisher_refused});
  Publisher publisher = rig.publisher();
  StandInFabric::change({.joins = publisher_refused});
  Subscriber subscriber = rig.subscriber();
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(rig.drain(subscriber).get().delivered == 3);
  check_contains(subscriber.path().value_or(Path()).why, "over RC");
}

TEST_CASE("each kind of card is named for what it is", "[sdk][rdma]") {
  const auto kind_of = [](const FabricSettings& settings) {
    const StandInFabric fabric(settings);
    return engine::verbs::list_ports().at(0).kind;
  };
  CHECK(kind_of({}) == "RoCE");
  CHECK(kind_of({.infiniband = true}) == "InfiniBand");
  CHECK(kind_of({.infiniband = true, .multicast = false, .vendor = 0x1d0f}) == "EFA");
}

TEST_CASE("frames over a direction's limit are staged at that end alone", "[sdk][rdma]") {
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({50'000}, 5));
  const std::size_t send_limit = GENERATE(49'999U, 50'000U);
  const pipeline::Routing routing{.send_limit = send_limit, .receive_limit = 99'999 - send_limit};
  Publisher publisher = rig.client(routing).publisher(Rig::kStream, rig.options());
  Subscriber subscriber = rig.client(routing).subscriber(Rig::kStream, rig.reading(Delivery::lossless, 8));
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(rig.drain(subscriber).get().delivered == 5);
  const bool sent_direct = send_limit == 50'000;
  const Path received = subscriber.path().value_or(Path());
  CHECK(publisher.paths().front().staged == !sent_direct);
  CHECK(received.staged == sent_direct);
  CHECK((StandInFabric::counters().gathered_from_gpu > 0) == sent_direct);
  CHECK((StandInFabric::counters().scattered_to_gpu > 0) == !sent_direct);
  check_contains(sent_direct ? received.why : publisher.paths().front().why, "over the limit of 49999 B");
}

TEST_CASE("the daemon's service level goes into the group's address, and on RoCE into unicast ones",
          "[sdk][rdma]") {
  const bool infiniband = GENERATE(false, true);
  const std::uint8_t asked = GENERATE(std::uint8_t{0}, std::uint8_t{5});
  CAPTURE(infiniband, asked);
  Rig rig({Transport::rdma, "host"}, Workload::random({100}, 1), {.infiniband = infiniband});
  rig.control = std::make_shared<InProcessControl>(control::Network{.marking = {.service_level = asked}});
  const Publisher publisher = rig.publisher();
  const Subscriber subscriber = rig.subscriber(Delivery::best_effort);  // A lossless one repairs by READ.
  const FabricCounters counters = StandInFabric::counters();
  CHECK(counters.group_service_level == (infiniband && asked == 0 ? kManagedServiceLevel : asked));
  CHECK(counters.unicast_service_level == (infiniband ? kManagedServiceLevel : asked));
}

TEST_CASE("members report latency, losses by cause, and each subscriber's lag", "[sdk]") {
  const Rig rig({GENERATE(Transport::local, Transport::udp), "host"}, Workload::random({8}, 1));
  PublisherOptions options = rig.options();
  options.slots = 16;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber subscriber = rig.subscriber(1);
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  publisher.publish(*publisher.acquire(kPatience), {.capture_time = now - 1h});
  publisher.declare_dropped(5);
  publisher.publish(*publisher.acquire(kPatience), {.capture_time = now + 1h});
  for (int taken = 0; taken < 2; ++taken) REQUIRE(subscriber.next(kPatience));
  for (int left = 0; left < 10; ++left) publisher.publish(*publisher.acquire(kPatience));

  control::Stream stream;
  REQUIRE(eventually([&] {
    stream = rig.control->list(Rig::kStream).at(0);
    const control::Member& reader = stream.subscribers.at(0);
    return reader.counters.frames == 2 && stream.lag_of(reader.id) >= 9;
  }));
  const control::Counters& counters = stream.subscribers.at(0).counters;
  CHECK(stream.lag_of(stream.subscribers.at(0).id) <= 10);
  CHECK(counters.lost.source == 5);
  CHECK(counters.lost.all() == 5);
  CHECK(counters.latency.counts.front() == 1);
  CHECK(counters.latency.counts.back() == 1);
  CHECK(counters.latency.seconds >= 3600);
  CHECK(counters.latency.seconds < 3700);
  CHECK(counters.paths.at(0).transport == rig.route.transport);
}

TEST_CASE("a publisher reports what worker groups gave up, after it has forgotten them too", "[sdk]") {
  constexpr std::uint64_t kGroups = 70;
  const Rig rig({Transport::local, "host"}, Workload::random({8}, 1));
  Publisher publisher = rig.publisher();
  SubscriberOptions options = rig.reading(Delivery::worker);
  options.attempts = 1;
  for (std::uint64_t number = 0; number < kGroups; ++number) {
    options.group = std::to_string(number);
    Subscriber worker = rig.client().subscriber(Rig::kStream, options);
    publisher.publish(*publisher.acquire(kPatience));
    REQUIRE(worker.next(kPatience));
    REQUIRE(eventually([&] { return publisher.groups().back().lost == 1; }));
    publisher.declare_dropped(5);  // The group loses these too, but no worker gave them up.
    REQUIRE(eventually([&] { return publisher.groups().back().lost == 6; }));
  }
  CHECK(publisher.groups().size() < kGroups);
  CHECK(eventually(
      [&] { return rig.control->list(Rig::kStream).at(0).publishers.at(0).counters.given_up == kGroups; }));
}

TEST_CASE("one member's news is reported without the counters of all the others", "[sdk]") {
  InProcessControl control;
  std::array<std::atomic<int>, 2> readings{};
  const Time began = Clock::now();
  pipeline::Leases leases(control);
  for (const control::MemberId id : {1U, 2U}) {
    leases.hold({"s", {.id = id}},
                [&readings, id] {
                  ++readings.at(id - 1);
                  return control::Counters();
                },
                {});
  }
  for (int news = 0; news < 20; ++news) {
    const int before = readings[0];
    leases.report_soon(1);
    REQUIRE(eventually([&] { return readings[0] > before; }));
  }
  const int others = readings[1];
  CHECK(others <= (Clock::now() - began) / control::kReportInterval);
}

}  // namespace
}  // namespace framecast::test
