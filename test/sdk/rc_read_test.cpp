// Cards with no multicast: subscribers READ each frame over RC.
#include "contract/reading.hpp"

namespace framecast::test {
namespace {

Route over_rc(std::string memory = gpu_memory()) {
  return {Transport::rdma, std::move(memory), true, false};
}

TEST_CASE("over RC, frames are READ from GPU to GPU, and no payload is sent", "[sdk][rdma][sanitize]") {
  const Rig rig(over_rc(), Workload::random({3'000'001, 0, 17, 262'144}, 12));
  PublisherOptions options = rig.options();
  options.require_gpu_direct = true;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  SubscriberOptions reading = rig.reading(Delivery::lossless);
  reading.require_gpu_direct = true;
  Subscriber subscriber = rig.client().subscriber(Rig::kStream, reading);
  const FabricCounters before = StandInFabric::counters();
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(received.get().delivered == 12);
  CHECK(StandInFabric::counters().read_into_gpu - before.read_into_gpu == 3 * (3'000'001 + 17 + 262'144));
  CHECK(StandInFabric::counters().rc_sent - before.rc_sent < 100'000);
  for (const Path& path : {publisher.paths().front(), subscriber.path().value_or(Path())}) {
    check_contains(path.why, "GPUDirect by dma-buf on stand-in, over RC");
    CHECK(path.copies == 0);
  }
}

TEST_CASE("over RC, one end may stage while the other does not", "[sdk][rdma][sanitize]") {
  const bool sends_direct = GENERATE(false, true);
  const Rig rig(over_rc(), Workload::random({9'000'001, 0, 17}, 9));
  const pipeline::Routing routing{.send_limit = sends_direct ? SIZE_MAX : 0,
                                  .receive_limit = sends_direct ? 0 : SIZE_MAX};
  Publisher publisher = rig.client(routing).publisher(Rig::kStream, rig.options());
  Subscriber subscriber = rig.client(routing).subscriber(Rig::kStream, rig.reading(Delivery::lossless));
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(received.get().delivered == 9);
  CHECK(publisher.paths().front().staged == !sends_direct);
  CHECK(subscriber.path().value_or(Path()).staged);
}

TEST_CASE("multicast and RC share one registration of the window", "[sdk][rdma]") {
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({4'000'000}, 3), {.bar_bytes = 20'000'000});
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) { options.slots = 4; });
  StandInFabric::change({.multicast = false});
  Subscriber subscriber = rig.subscriber();
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(rig.drain(subscriber).get().delivered == 3);
  check_contains(subscriber.path().value_or(Path()).why, "GPUDirect by dma-buf on stand-in, over RC");
}

TEST_CASE("lossy subscribers whose READs hang neither hold the window nor get a torn frame",
          "[sdk][rdma][sanitize]") {
  const Delivery delivery = GENERATE(Delivery::latest, Delivery::best_effort, Delivery::lossless);
  CAPTURE(delivery);
  const Rig rig(over_rc(GENERATE_COPY(cpu_memory(), gpu_memory())), Workload::random({600'000}, 20));
  const auto worker = rig.worker();
  Publisher publisher = publisher_with(rig, [&](PublisherOptions& options) {
    options.slots = 2;
    options.live = delivery == Delivery::lossless;  // Which makes guests of them.
  });
  std::array subscribers{rig.subscriber(delivery), rig.subscriber(delivery)};
  const std::uint64_t sent_before = publisher.stats().fragments;
  StandInFabric::allow_reads(0);
  publish_range(rig, publisher, *worker, 0, 1);
  REQUIRE(eventually([&] { return publisher.stats().fragments == sent_before + 2; }));
  publish_range(rig, publisher, *worker, 1, 20);
  StandInFabric::allow_reads(SIZE_MAX);
  for (Subscriber& subscriber : subscribers) {
    for (std::uint64_t sequence = 0; sequence < 19;) {
      const Frame frame = *subscriber.next(kPatience, worker->stream());
      rig.work.check(frame, *worker, sequence = frame.sequence());
      CHECK(sequence > 0);
    }
  }
  CHECK(worker->failures() == 0);
  publisher.abort();
}

TEST_CASE("a lossy subscriber keeps a frame that it is slow to READ, while there are other slots",
          "[sdk][rdma]") {
  const Rig rig(over_rc(), Workload::random({600'000}, 40));
  const auto worker = rig.worker();
  const bool live = GENERATE(false, true);
  Publisher publisher = publisher_with(rig, [&](PublisherOptions& options) {
    options.slots = 3;
    options.live = live;
  });
  Subscriber subscriber = rig.subscriber(Delivery::best_effort);
  StandInFabric::allow_reads(0);
  for (std::size_t number = 0; number < 40; ++number) {
    rig.work.publish(publisher, *worker, number);
    REQUIRE(publisher.flush(kPatience));  // Or it would run ahead of its stream, and need the slot.
    REQUIRE(eventually([&] { return publisher.stats().fragments > 0; }));
    std::this_thread::sleep_for(2ms);
  }
  StandInFabric::allow_reads(SIZE_MAX);
  const Frame frame = *subscriber.next(kPatience, worker->stream());
  rig.work.check(frame, *worker, 0);
  CHECK(worker->failures() == 0);
  publisher.abort();
}

TEST_CASE("a frame that takes longer to READ than the stall limit is no stall", "[sdk][rdma]") {
  const Rig rig(over_rc("host"), Workload::random({4'000'000}, 1));
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) { options.stall_limit = 3s; });
  Subscriber subscriber = rig.subscriber();
  auto received = rig.drain(subscriber);
  StandInFabric::allow_reads(0);
  rig.work.publish(publisher, *rig.worker(), 0);
  for (int piece = 0; piece < 15; ++piece) {
    std::this_thread::sleep_for(300ms);
    StandInFabric::allow_reads(1);
  }
  StandInFabric::allow_reads(SIZE_MAX);
  CHECK(publisher.finish(kPatience));
  CHECK(received.get().delivered == 1);
  CHECK(publisher.stats().dropped_subscribers == 0);
}

TEST_CASE("a card that comes back with no way into the group goes on over RC", "[sdk][rdma][recovery]") {
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({100'000}, 20));
  const auto worker = rig.worker();
  Publisher publisher =
      publisher_with(rig, [](PublisherOptions& options) { options.stall_limit = kPatience; });
  Subscriber subscriber = rig.subscriber();
  auto received = rig.drain(subscriber);
  publish_range(rig, publisher, *worker, 0, 10);
  StandInFabric::unplug();
  StandInFabric::change({.joins = false});
  StandInFabric::plug_in();
  publish_range(rig, publisher, *worker, 10, 20);
  CHECK(publisher.finish(kPatience));
  CHECK(received.get().delivered == 20);
  check_contains(subscriber.path().value_or(Path()).why, "over RC");
}

}  // namespace
}  // namespace framecast::test
