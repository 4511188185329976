// The rdma transport's own promises, over the stand-in for the card.
#include "engine/verbs/reach.hpp"
#include "sdk/rig.hpp"
#include "support/guarded.hpp"

namespace framecast::test {
namespace {

TEST_CASE("guarded memory faults on the CPU, and its twin does not", "[sdk]") {
  const engine::Buffer memory = open_guarded_device()->allocate(100);
  CHECK_FALSE(cpu_can_read(memory.data()));
  CHECK(cpu_can_read(unguard(memory.data())));
}

TEST_CASE("rdma repairs loss, and shrugs off reordering and duplicates", "[sdk][rdma][sanitize]") {
  const Route route =
      GENERATE(Route{Transport::rdma, gpu_memory()}, Route{Transport::rdma, gpu_memory(), false},
               Route{Transport::rdma, cpu_memory()});
  const std::size_t mtu = GENERATE(1024U, 4096U);
  CAPTURE(route, mtu);
  const Rig rig(route, Workload::random({2'000'000, 0, 900, 5120, 40, 64'000}, 36),
                {.loss = 0.03, .reordering = 0.03, .duplication = 0.03, .mtu = mtu});
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  std::array subscribers{rig.subscriber(), rig.subscriber(9)};
  std::array received{rig.drain(subscribers[0]), rig.drain(subscribers[1])};
  rig.work.publish_all(publisher, *worker);
  for (auto& future : received) {
    const SubscriberStats stats = future.get();
    CHECK(stats.repair_fragments > 0);
    CHECK(stats.duplicate_packets > 0);
    CHECK(stats.fragments > 10 * stats.repair_fragments);
  }
  CHECK((StandInFabric::counters().reads > 3) ==
        route.gpu_direct);  // Each end may spend one on its self-test.
}

TEST_CASE("real detector frames cross the rdma ring under faults", "[sdk][rdma][data]") {
  const Rig rig({Transport::rdma, gpu_memory()},
                Workload::from_npy(engine::environment("FRAMECAST_DATA", "") + "/tooth_projections.npy"),
                {.loss = 0.03, .reordering = 0.03, .duplication = 0.03});
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber();
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *worker);
  const SubscriberStats stats = received.get();
  CHECK(stats.delivered == 181);
  CHECK(stats.repair_fragments > 0);
}

TEST_CASE("payloads go from GPU to GPU in chained sends, few of them signalled", "[sdk][rdma]") {
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({std::size_t{1000} * 3968}, 4));
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber();
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *worker);
  CHECK(received.get().fragments == 4000);
  const FabricCounters counters = StandInFabric::counters();
  CHECK(counters.gathered_from_gpu == 4000);
  CHECK(counters.scattered_to_gpu >= 4000);
  CHECK(counters.ud_posts * 10 < counters.ud_sends);
  CHECK(counters.ud_signalled == counters.ud_posts);
}

TEST_CASE("small packets go inline if the CPU can read them, and the card takes them", "[sdk][rdma]") {
  const bool on_gpu = GENERATE(false, true);
  const std::uint32_t max_inline = GENERATE(0U, 96U, 828U);
  CAPTURE(on_gpu, max_inline);
  const Rig rig({Transport::rdma, on_gpu ? gpu_memory() : cpu_memory()}, Workload::random({16, 2000}, 1000),
                {.max_inline = max_inline});
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(64);
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(received.get().delivered == 1000);
  const FabricCounters counters = StandInFabric::counters();
  // Besides the frames there are heartbeats, which have no payload, and probes.
  const std::uint64_t from_window = !on_gpu && max_inline == 828 ? 500 : 1000;
  CHECK(counters.ud_sends - counters.ud_inline >= from_window);
  if (max_inline == 828) CHECK(counters.ud_sends - counters.ud_inline < from_window + 400);
  CHECK((counters.rc_inline > 0) == (max_inline > 0));
  CHECK(counters.vectors.size() == 4);
}

TEST_CASE("a completion queue is armed only once its port has stopped spinning", "[sdk][rdma]") {
  const StandInFabric fabric({});
  engine::verbs::Port port(engine::interface_named("lo"));
  engine::verbs::CompletionQueue queue(port, 1);
  port.set_spinning(true);
  CHECK(queue.poll().empty());
  CHECK(StandInFabric::counters().arms == 0);
  port.set_spinning(false);
  CHECK(queue.poll().empty());
  CHECK(StandInFabric::counters().arms == 1);
}

TEST_CASE("a frame of one packet is lent where it landed", "[sdk][rdma][sanitize]") {
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({1000}, 20));
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(1);
  std::set<const void*> places;
  for (std::size_t number = 0; number < 20; ++number) {
    rig.work.publish(publisher, *worker, number);
    const Frame frame = *subscriber.next(kPatience, worker->stream());
    rig.work.check(frame, *worker, number);
    places.insert(frame.data());
  }
  CHECK(places.size() == 20);  // With one slot, a copy would always be in the same place.
  CHECK(subscriber.path().value_or(Path{.copies = 9}).copies == 0);
  CHECK(worker->failures() == 0);
}

TEST_CASE("more small frames may be held than the ring will lend", "[sdk][rdma]") {
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({100}, 9000));
  const auto worker = rig.worker();
  PublisherOptions options = rig.options();
  options.slots = 512;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber subscriber = rig.subscriber(9000);
  rig.work.publish_all(publisher, *worker);
  CHECK(rig.drain(subscriber).get().delivered == 9000);
}

TEST_CASE("a ring that BAR1 cannot hold is halved, and only then staged", "[sdk][rdma]") {
  // The two windows take 32 MB. The whole ring is 66 MB, and the smallest half that.
  const std::size_t bar_bytes = GENERATE(80'000'000U, 50'000'000U);
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({4'000'000}, 3), {.bar_bytes = bar_bytes});
  PublisherOptions options = rig.options();
  options.slots = 4;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber subscriber = rig.subscriber(4);
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(rig.drain(subscriber).get().delivered == 3);
  CHECK_FALSE(publisher.paths().front().staged);
  CHECK(subscriber.path().value_or(Path()).staged == (bar_bytes == 50'000'000));
}

TEST_CASE("GPU memory is registered by dma-buf, else by peermem, else staged", "[sdk][rdma]") {
  const int rung = GENERATE(0, 1, 2);
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({50'000}, 5),
                {.dmabuf = rung == 0, .peermem = rung <= 1, .send_only_joins = rung != 1});
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(8);
  rig.work.publish_all(publisher, *worker);
  CHECK(rig.drain(subscriber).get().delivered == 5);

  const std::array means{"GPUDirect by dma-buf", "GPUDirect by nvidia-peermem",
                         "staged through pinned memory"};
  for (const Path& path : {publisher.paths().front(), subscriber.path().value_or(Path())}) {
    check_contains(path.why, means.at(static_cast<std::size_t>(rung)));
    CHECK(path.staged == (rung == 2));
  }
}

TEST_CASE("a card that accepts GPU memory but cannot write it is found out, and no frame is wrong",
          "[sdk][rdma]") {
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({50'000, 100}, 6),
                {.gpu_writes_vanish = true});
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(8);
  rig.work.publish_all(publisher, *worker);
  CHECK(rig.drain(subscriber).get().delivered == 6);
  CHECK(subscriber.path().value_or(Path()).staged);
}

TEST_CASE("strict mode refuses to stage, at either end", "[sdk][rdma]") {
  const Transport transport = GENERATE(Transport::rdma, Transport::udp, Transport::automatic);
  const Rig rig({transport, gpu_memory(), false}, Workload::random({100}, 1));
  PublisherOptions options = rig.options();
  options.require_gpu_direct = true;
  check_contains(error_of([&] { std::ignore = rig.client().publisher(Rig::kStream, options); }),
                 "GPUDirect is required");
  rig.control->hide_local();
  const Publisher publisher = rig.publisher();
  check_contains(error_of([&] {
                   std::ignore = rig.client().subscriber(
                       Rig::kStream, {.memory = options.memory, .require_gpu_direct = true});
                 }),
                 "GPUDirect is required");
}

TEST_CASE("strays of any size are counted and dropped, and break no queue pair", "[sdk][rdma]") {
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({10'000}, 3));
  const auto worker = rig.worker();
  PublisherOptions options = rig.options();
  options.mtu = 1024;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber subscriber = rig.subscriber();
  for (const std::size_t size : {0U, 1U, 63U, 80U, 1024U, 4096U}) StandInFabric::inject(random_bytes(size));
  rig.work.publish_all(publisher, *worker);
  CHECK(rig.drain(subscriber).get().rejected_packets == 6);
}

TEST_CASE("a subscriber behind a smaller RDMA MTU is told both numbers", "[sdk][rdma]") {
  const Rig rig({Transport::rdma, "host"}, Workload::random({10'000}, 1));
  const Publisher publisher = rig.publisher();
  StandInFabric::change({.mtu = 1024});
  check_contains(error_of([&] { std::ignore = rig.subscriber(); }),
                 "RDMA MTU of 4096, and stand-in has 1024");
}

TEST_CASE("on InfiniBand, packets have the port's MTU, and a smaller port gets them over RC", "[sdk][rdma]") {
  const Rig rig({Transport::rdma, "host"}, Workload::random({100'000}, 5), {.infiniband = true});
  pipeline::Routing routing{{engine::interface_named("lo")}};
  routing.interfaces.front().mtu = 2044;  // IPoIB's.
  Publisher publisher = rig.client(routing).publisher(Rig::kStream, rig.options());
  CHECK(publisher.paths().front().fragment_bytes > 2048);
  StandInFabric::change({.mtu = 2048, .infiniband = true});
  Subscriber subscriber = rig.subscriber();
  check_contains(subscriber.path().value_or(Path()).why, "over RC");
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(received.get().delivered == 5);
}

TEST_CASE("a GPU's ring is as long as the card allows, whatever it reports", "[sdk][rdma]") {
  const std::uint32_t allowed = GENERATE(8192U, 32768U);
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({4'000'000}, 1), {.max_receives = allowed});
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(16);
  CHECK(StandInFabric::counters().longest_receive_queue == allowed * 3 / 4);
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(received.get().delivered == 1);
}

TEST_CASE("a join whose probes are all lost is tried once more", "[sdk][rdma]") {
  const Rig rig({Transport::rdma, "host"}, Workload::random({100}, 1), {.loss = 1});
  const Publisher publisher = rig.publisher();
  auto joining = std::async(std::launch::async, [&] { return rig.subscriber().path(); });
  std::this_thread::sleep_for(3500ms);
  StandInFabric::change({});
  CHECK(joining.get());
}

TEST_CASE("a fabric that takes the join and drops all multicast leads to RC, and is not hidden",
          "[sdk][rdma]") {
  const Rig rig({Transport::automatic, "host"}, Workload::random({10'000}, 3), {.loss = 1});
  Publisher publisher = rig.publisher();
  rig.control->hide_local();
  Subscriber subscriber = rig.subscriber();
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(received.get().delivered == 3);
  const Path path = subscriber.path().value_or(Path());
  CHECK(path.transport == Transport::rdma);
  check_contains(path.why, "over RC");
  check_contains(path.why, "not rdma: the publisher answers, but its multicast does not arrive");
}

TEST_CASE("a subscriber settles for udp only after a second silence on rdma", "[sdk][rdma]") {
  const unsigned silences = GENERATE(1U, 2U);
  const Rig rig({Transport::automatic, "host"}, Workload::random({1}, 1), {.unheard_calls = silences});
  rig.control->hide_local();
  const Publisher publisher = rig.publisher();
  const Path path = rig.subscriber().path().value_or(Path());
  CHECK(path.transport == (silences == 1 ? Transport::rdma : Transport::udp));
  CHECK((path.why.find("(no answer)") != std::string::npos) == (silences == 2));
}

TEST_CASE("a card's failure is not held against a port that was opened after it", "[sdk][rdma]") {
  const Rig rig({Transport::rdma, "host"}, Workload::random({1}, 1));
  engine::verbs::Port before(engine::interface_named("lo"));
  StandInFabric::unplug();
  StandInFabric::plug_in();
  engine::verbs::Port after(engine::interface_named("lo"));
  const engine::verbs::CompletionQueue completions(after, 1);
  CHECK(before.gone());
  CHECK_FALSE(after.gone());
  CHECK_FALSE(completions.failed());
}

TEST_CASE("a card that fails during the trial of GPUDirect is not taken to lack it", "[sdk][rdma]") {
  const Rig rig({Transport::rdma, "guarded"}, Workload::random({1}, 1));
  const std::shared_ptr<engine::Device> device = open_guarded_device();
  const engine::Buffer memory = device->allocate(4096);
  StandInFabric::allow_reads(0);
  std::string error;
  // The trial gives up after 2 s, which a busy machine may take to unplug the card.
  for (int round = 0, late = 1; late != 0 && round < 5; ++round) {
    engine::verbs::Port port(engine::interface_named("lo"));
    const std::uint64_t connections = StandInFabric::counters().connections;
    const Time start = Clock::now();
    auto trial = std::async(std::launch::async, [&] {
      return engine::verbs::reach(port, *device, memory.bytes(), IBV_ACCESS_LOCAL_WRITE).has_value();
    });
    REQUIRE(eventually([&] { return StandInFabric::counters().connections > connections; }));
    StandInFabric::unplug();
    late = Clock::now() - start >= 2s ? 1 : 0;
    error = error_of([&] { trial.get(); });
    StandInFabric::plug_in();
  }
  check_contains(error, "has failed or been removed");
}

TEST_CASE("a channel whose queue pairs or card fail again and again loses and doubles no message",
          "[sdk][rdma][sanitize]") {
  const int fault = GENERATE(0, 1, 2);
  const Rig rig({Transport::rdma, "host"}, Workload::random({8, 20'000, 3'000'000}, 30));
  Channel one = rig.client().channel("a", "b", {.transport = Transport::rdma, .silence_limit = kPatience});
  Channel other = rig.client().channel("b", "a", {.transport = Transport::rdma, .silence_limit = kPatience});
  const auto content = [&](std::size_t number) {
    return ConstBytes(rig.work.reference)
        .subspan(rig.work.frames[number].offset, rig.work.frames[number].bytes);
  };
  for (std::size_t number = 0; number < 30; ++number) {
    for (Channel* end : {&one, &other}) REQUIRE(end->send(content(number), kPatience));
  }
  for (std::size_t number = 0; number < 30; ++number) {
    if (number % 10 == 1 && fault < 2) StandInFabric::break_queue_pairs(false, fault == 1);
    if (number % 10 == 1 && fault == 2) {
      StandInFabric::unplug();
      StandInFabric::plug_in();
    }
    for (Channel* end : {&one, &other}) {
      const Channel::Message message = *end->receive(kPatience);
      CHECK(std::ranges::equal(ConstBytes(message.as<std::byte>(), message.size()), content(number)));
    }
  }
  CHECK(one.finish(kPatience));
  CHECK(other.receive(kPatience).outcome() == Outcome::ended);
  CHECK(StandInFabric::counters().connections > 1);
}

TEST_CASE("a channel outlives an outage that strikes while it connects again", "[sdk][rdma]") {
  const Rig rig({Transport::rdma, "host"}, Workload::random({8}, 1));
  Channel one = rig.client().channel("a", "b", {.transport = Transport::rdma, .silence_limit = kPatience});
  Channel other = rig.client().channel("b", "a", {.transport = Transport::rdma, .silence_limit = kPatience});
  for (int round = 0; round < 4; ++round) {
    REQUIRE(one.send(rig.work.reference, kPatience));
    other.receive(kPatience).check();
    const auto connections = StandInFabric::counters().connections;
    StandInFabric::break_queue_pairs(false, false);
    for (const Time limit = Clock::now() + 20s;
         StandInFabric::counters().connections == connections && Clock::now() < limit;)
      std::this_thread::yield();
    std::this_thread::sleep_for(round * 10us);
    StandInFabric::break_queue_pairs(false, false);
  }
  CHECK(one.finish(kPatience));
}

TEST_CASE("a channel settles for tcp only after a second silence on rdma", "[sdk][rdma]") {
  const unsigned silences = GENERATE(1U, 2U);
  const Rig rig({Transport::automatic, "host"}, Workload::random({1}, 1), {.unheard_calls = silences});
  Channel listener = rig.client().channel("camera", "console");
  Channel caller = rig.client().channel("console", "camera");
  const Path path = *caller.path(kPatience);
  CHECK(path.transport == (silences == 1 ? Transport::rdma : Transport::tcp));
  CHECK(listener.path(kPatience)->transport == path.transport);
  CHECK((path.why.find("not rdma: no answer") != std::string::npos) == (silences == 2));
}

TEST_CASE("a channel registers its GPU memory once, and not for each message", "[sdk][rdma]") {
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({1'000'000, 990'000}, 20));
  const ChannelOptions options{.memory = memory_of(rig.route.memory), .transport = Transport::rdma};
  Channel one = rig.client().channel("a", "b", options);
  Channel other = rig.client().channel("b", "a", options);
  REQUIRE(one.path(kPatience));
  REQUIRE(other.path(kPatience));
  const std::uint64_t before = StandInFabric::counters().gpu_registrations;
  for (const auto& frame : rig.work.frames) {
    const ConstBytes content = ConstBytes(rig.work.reference).subspan(frame.offset, frame.bytes);
    REQUIRE(one.send(content, kPatience));
    std::vector<std::byte> got(content.size());
    other.receive(kPatience)->read(got);
    CHECK(std::ranges::equal(got, content));
  }
  // The sender may need a second block before it has heard that the first has arrived.
  CHECK(StandInFabric::counters().gpu_registrations - before <= 3);
}

TEST_CASE("messages that are kept, and blocks that are idle, leave room in BAR1 for the next",
          "[sdk][rdma]") {
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({1'000'000, 2'000'000, 1'400'000}, 9),
                {.bar_bytes = 5'000'000});
  const ChannelOptions options{.memory = memory_of(rig.route.memory), .transport = Transport::rdma};
  Channel one = rig.client().channel("a", "b", options);
  Channel other = rig.client().channel("b", "a", options);
  std::vector<Channel::Message> kept;
  for (const auto& frame : rig.work.frames) {
    const ConstBytes content = ConstBytes(rig.work.reference).subspan(frame.offset, frame.bytes);
    REQUIRE(one.send(content, kPatience));
    std::vector<std::byte> got(content.size());
    kept.emplace_back(*other.receive(kPatience)).read(got);
    CHECK(std::ranges::equal(got, content));
  }
}

}  // namespace
}  // namespace framecast::test
