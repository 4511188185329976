// What is particular to stripes. The contract's tests run over them too.
#include <filesystem>
#include <fstream>

#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

std::size_t io_threads() {
  return static_cast<std::size_t>(
      std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/task"), [](const auto& task) {
        std::string name;
        std::getline(std::ifstream(task.path() / "comm"), name);
        return name == "framecast-io";
      }));
}

TEST_CASE("the parts of a frame cover it once, in order", "[stripes]") {
  for (std::uint32_t count = 1; count <= limits::kThreads; ++count) {
    for (const std::uint32_t bytes : {0U, 1U, 127U, 128U, 129U, 2049U, 8'388'608U, 1U << 31U}) {
      std::uint32_t covered = 0;
      for (mcast::Stripe stripe{0, count}; stripe.number < count; ++stripe.number) {
        const auto [offset, size] = stripe.part_of(bytes);
        REQUIRE(offset == covered);
        REQUIRE(size <= stripe.largest_part(bytes));
        covered += size;
      }
      REQUIRE(covered == bytes);
    }
  }
}

TEST_CASE("some spread does without each rail, and uses all the others", "[stripes]") {
  for (std::uint32_t rails = 2; rails <= control::kMaxRails; ++rails) {
    std::set<std::set<std::uint32_t>> used;
    for (mcast::Spread spread{0, rails}; spread.number < mcast::Spread::count(rails); ++spread.number) {
      std::set<std::uint32_t> its{spread.lead_rail()};
      for (std::uint32_t stripe = 0; stripe < rails; ++stripe) its.insert(spread.rail_of(stripe));
      for (std::uint32_t rail = 0; rail < rails; ++rail) CHECK(spread.uses(rail) == its.contains(rail));
      CHECK(its.size() == rails - (spread.number == 0 ? 0 : 1));
      used.insert(its);
    }
    CHECK(used.size() == rails + 1);
  }
}

TEST_CASE("stripes on rdma repair their losses, by GPUDirect or staged", "[sdk][stripes][sanitize]") {
  const bool direct = GENERATE(true, false);
  const Rig rig({Transport::rdma, gpu_memory(), direct, true, 4},
                Workload::random({2'000'000, 0, 900, 64'000}, 24),
                {.loss = 0.03, .reordering = 0.03, .duplication = 0.03});
  Publisher publisher = rig.publisher();
  std::array subscribers{rig.subscriber(), rig.subscriber(0)};
  const Path path = subscribers[1].path().value_or(Path());
  CHECK(std::tuple(path.transport, path.stripes, path.staged) == std::tuple(Transport::rdma, 4U, !direct));
  std::array received{rig.drain(subscribers[0]), rig.drain(subscribers[1])};
  rig.work.publish_all(publisher, *rig.worker());
  for (auto& future : received) {
    const SubscriberStats stats = future.get();
    CHECK(stats.repair_fragments > 0);
    CHECK(stats.rejected_packets == 0);  // No stripe hears another's packets.
  }
}

TEST_CASE("a window of one slot repairs a lossy subscriber's stripes, until the slot is asked for",
          "[sdk][stripes]") {
  const Rig rig(Route::striped(Transport::rdma, cpu_memory()), Workload::random({30'000}, 30), {.loss = 0.1});
  const auto worker = rig.worker();
  PublisherOptions options = rig.options();
  options.slots = 1;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber viewer = rig.subscriber(Delivery::best_effort);
  Subscriber recorder = rig.subscriber();
  auto received = rig.drain(recorder);
  for (std::size_t number = 0; number < 30; ++number) {
    rig.work.publish(publisher, *worker, number);
    rig.work.check(*viewer.next(kPatience, worker->stream()), *worker, number);
  }
  CHECK(publisher.finish(kPatience));
  CHECK(received.get().delivered == 30);
}

TEST_CASE("stripes on rdma go on when their card comes back", "[sdk][stripes]") {
  const Rig rig(Route::striped(Transport::rdma, gpu_memory()), Workload::random({100'000}, 20));
  const auto writer = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber();
  auto received = rig.drain(subscriber);
  for (std::size_t number = 0; number < 20; ++number) {
    if (number == 10) {
      StandInFabric::unplug();
      StandInFabric::plug_in();
    }
    rig.work.publish(publisher, *writer, number);
  }
  CHECK(publisher.finish(kPatience));
  CHECK(received.get().delivered == 20);
}

TEST_CASE("ends with different numbers of threads work together", "[sdk][stripes]") {
  const Transport transport = GENERATE(Transport::udp, Transport::tcp, Transport::rdma);
  const Rig rig({transport, GENERATE(cpu_memory(), gpu_memory())},
                Workload::random({3'000'001, 0, 1, 700, 1 << 20}, 40));
  PublisherOptions options = rig.options();
  options.threads = GENERATE(2U, 16U);
  CAPTURE(rig.route, options.threads);
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  CHECK(publisher.paths().front().stripes == options.threads);
  std::vector<Subscriber> subscribers;
  for (const std::size_t threads : {1U, 3U}) {
    SubscriberOptions reading = rig.reading(Delivery::lossless, threads == 1 ? 0 : 4);
    reading.threads = threads;
    subscribers.push_back(rig.client().subscriber(Rig::kStream, reading));
    CHECK(subscribers.back().path().value_or(Path()).stripes == options.threads);
  }
  std::array received{rig.drain(subscribers[0]), rig.drain(subscribers[1])};
  const auto writer = rig.worker();
  for (std::size_t number = 0; number < 40; ++number) rig.work.publish(publisher, *writer, number);
  CHECK(publisher.finish(kPatience));
  for (auto& one : received) CHECK(one.get().delivered == 40);
}

TEST_CASE("stripes have threads only once a subscriber has come, and small frames have none",
          "[sdk][stripes]") {
  const Rig rig({Transport::udp, "host"}, Workload::random({(2U << 20U) - 1}, 1));
  const std::size_t before = io_threads();
  const Client client = rig.client();
  PublisherOptions options = rig.options();
  options.threads = 0;
  CHECK(client.publisher("small", options).paths().front().stripes == 1);
  options.threads = 4;
  const Publisher publisher = client.publisher(Rig::kStream, options);
  CHECK(eventually([&] { return io_threads() == before + 1; }));
  const Subscriber subscriber = rig.subscriber();
  CHECK(eventually([&] { return io_threads() == before + (1 + 4) + (1 + 2); }));
}

TEST_CASE("stripes do not keep to the core of a pinned thread that opens their stream", "[sdk][stripes]") {
  const auto cores_of = [](engine::Loop::Cores cores) {
    struct Look final : engine::Task {
      Time run(Time /*now*/) noexcept override {
        cpu_set_t allowed;
        sched_getaffinity(0, sizeof allowed, &allowed);
        count = static_cast<std::size_t>(CPU_COUNT(&allowed));
        return kNever;
      }
      void watch(std::vector<pollfd>& /*descriptors*/) const override {}
      std::atomic<std::size_t> count = 0;
    } look;
    cpu_set_t one{};
    CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
    sched_setaffinity(0, sizeof one, &one);
    engine::Loop loop({}, cores);
    loop.add(look);
    eventually([&] { return look.count > 0; });
    return look.count.load();
  };
  CHECK(std::async(std::launch::async, cores_of, engine::Loop::Cores::of_creator).get() == 1);
  CHECK(std::async(std::launch::async, cores_of, engine::Loop::Cores::of_process).get() ==
        engine::usable_cores());
}

TEST_CASE("more threads than the limit are refused", "[sdk][stripes]") {
  const Rig rig({Transport::udp, "host"}, Workload::random({8}, 1));
  check_contains(
      error_of([&] { std::ignore = rig.client().publisher("a", {.frame_bytes = 8, .threads = 17}); }),
      "the number of threads");
  check_contains(error_of([&] { std::ignore = rig.client().subscriber("a", {.threads = 17}); }),
                 "the number of threads");
}

TEST_CASE("a subscriber spreads many publishers over its threads", "[sdk][stripes]") {
  const Rig rig({GENERATE(Transport::udp, Transport::tcp), "host"}, Workload::random({8192}, 50));
  const Client sending = rig.client();
  std::vector<Publisher> publishers;
  PublisherOptions options = rig.options();
  for (options.source = 0; options.source < 20; ++options.source)
    publishers.push_back(sending.publisher(Rig::kStream, options));
  const std::size_t before = io_threads();
  SubscriberOptions reading = rig.reading(Delivery::lossless, 0);
  reading.threads = 3;
  Subscriber subscriber = rig.client().subscriber(Rig::kStream, reading);
  CHECK(eventually([&] { return io_threads() == before + 3; }));
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  for (std::size_t number = 0; number < 50; ++number) {
    for (Publisher& publisher : publishers) rig.work.publish(publisher, *writer, number);
    for (std::size_t count = 0; count < publishers.size(); ++count) {
      const Frame frame = *subscriber.next(kPatience);
      REQUIRE(frame.sequence() == number);
      reader->check(frame.data(), rig.work.frames[number].offset, frame.size());
    }
  }
  CHECK(reader->failures() == 0);
}

}  // namespace
}  // namespace framecast::test
