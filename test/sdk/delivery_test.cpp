// What lossless delivery promises, on every transport and in every kind of memory.
#include <deque>

#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

TEST_CASE("frames of every size reach every subscriber, with their control", "[sdk][sanitize]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  // Around one fragment of each transport, with this workload's 96 B header.
  const Rig rig(route,
                Workload::random({0, 1, 15, 1024, 3999, 4000, 4001, 8864, 8865, 65'537, 300'001, 0, 0}, 65));
  Subscriber early = rig.subscriber();
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber late = rig.subscriber(1);
  std::array received{rig.drain(early), rig.drain(late)};
  rig.work.publish_all(publisher, *worker);

  for (auto& future : received) {
    const SubscriberStats stats = future.get();
    CHECK(stats.published == 65);
    CHECK(stats.delivered == 65);
    CHECK(stats.lost + stats.skipped + stats.rejected_packets == 0);
    CHECK(stats.bytes == rig.work.total_bytes());
  }
  CHECK(publisher.stats().dropped_subscribers == 0);
  CHECK(early.path().value_or(Path()).transport == route.transport);
  CHECK(early.description(0s)->shape == std::vector<std::size_t>{300'001});
}

TEST_CASE("8 MiB frames go round the ring and the window", "[sdk][sanitize]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({8U << 20U}, 6));
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber();
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *worker);
  CHECK(received.get().repair_fragments == 0);
  CHECK(StandInFabric::counters().receive_overruns == 0);
}

TEST_CASE("a 256 MiB frame arrives whole", "[sdk][large]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({256U << 20U, 100}, 2), {.loss = 0.001});
  const auto worker = rig.worker();
  PublisherOptions options = rig.options();
  options.slots = 1;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber subscriber = rig.subscriber(1);
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *worker);
  CHECK(received.get().bytes == (256U << 20U) + 100);
}

TEST_CASE("a user's own memory serves as the window, at any alignment", "[sdk][sanitize]") {
  const Route route = GENERATE(from_range(all_routes()));
  const std::size_t lead = GENERATE(0U, 4099U);
  CAPTURE(route, lead);
  // Many small frames at odd addresses make the placement kernel take its bytewise path.
  const Rig rig(route, Workload::random({20'001, 77, 3}, 120), {.loss = 0.02});
  const auto worker = rig.worker();
  const engine::Buffer memory = worker->allocate(lead + std::size_t{40} * 20'001);
  PublisherOptions options = rig.options();
  options.slots = 0;
  options.window = {memory.data() + lead, std::size_t{40} * 20'001};
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  CHECK(publisher.acquire(0s, worker->stream())->data() == memory.data() + lead);

  Subscriber subscriber = rig.subscriber(64);
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *worker);
  CHECK(received.get().delivered == 120);
}

TEST_CASE("publish and release follow the caller's stream, and the caller does not wait", "[sdk][sanitize]") {
  const Route route = GENERATE(from_range(stream_routes()));
  const std::size_t bytes = GENERATE(1000U, 100'000U);
  CAPTURE(route, bytes);
  const Rig rig(route, Workload::random({bytes}, 40));
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(1);

  // Had publish waited for the stream, or not been ordered on it, the frame would be here already.
  writer->dawdle(600ms);
  rig.work.publish(publisher, *writer, 0);
  CHECK(subscriber.next(50ms, reader->stream()).outcome() == Outcome::timed_out);
  rig.work.publish(publisher, *writer, 1);

  // The check runs long after the frame is dropped. The only slot must wait for it.
  {
    const Frame frame = *subscriber.next(kPatience, reader->stream());
    reader->dawdle(600ms);
    rig.work.check(frame, *reader, 0);
  }
  CHECK(subscriber.next(50ms, reader->stream()).outcome() == Outcome::timed_out);

  auto rest = std::async(std::launch::async, [&] { rig.work.receive_all(subscriber, *reader, 1); });
  for (std::size_t number = 2; number < 40; ++number) rig.work.publish(publisher, *writer, number);
  CHECK(publisher.finish(kPatience));
  CHECK_NOTHROW(rest.get());
}

TEST_CASE("the workers' checks catch one wrong byte", "[sdk]") {
  const Route route = GENERATE(from_range(all_routes()));
  const Workload work = Workload::random({100'000}, 1);
  const auto worker = make_worker(route.memory, work.reference);
  const engine::Buffer memory = worker->allocate(100'000);
  worker->write(memory.data(), 0, 100'000);
  worker->check(memory.data(), 0, 100'000);
  CHECK(worker->failures() == 0);
  REQUIRE(work.reference[0] != work.reference[99'999]);
  worker->write(memory.data() + 99'999, 0, 1);
  worker->check(memory.data(), 0, 100'000);
  CHECK(worker->failures() == 1);
}

TEST_CASE("a held frame stays as it is through many turns of the window, and after everything closes",
          "[sdk]") {
  const Route route = GENERATE(from_range(all_routes()));
  const std::size_t bytes = GENERATE(1000U, 50'000U);
  CAPTURE(route, bytes);
  const Rig rig(route, Workload::random({bytes}, 400));
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  std::optional<Frame> held;
  {
    Publisher publisher = rig.publisher();
    Subscriber subscriber = rig.subscriber();
    auto published = std::async(std::launch::async, [&] { rig.work.publish_all(publisher, *writer); });
    held = *subscriber.next(kPatience, reader->stream());
    rig.work.receive_all(subscriber, *reader, 1);
    published.get();
  }
  rig.work.check(*held, *reader, 0);
  CHECK(reader->failures() == 0);
}

TEST_CASE("a lossless subscriber holds the publisher back, until it releases", "[sdk]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({10'000}, 7));
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(2);
  // Only a subscriber elsewhere has slots of its own, beside the window's four.
  const std::size_t room = route.transport == Transport::local ? 4 : 2 + 4;
  for (std::size_t number = 0; number < room; ++number) rig.work.publish(publisher, *worker, number);
  CHECK(publisher.acquire(100ms, worker->stream()).outcome() == Outcome::timed_out);

  auto received = rig.drain(subscriber);
  for (std::size_t number = room; number < 7; ++number) rig.work.publish(publisher, *worker, number);
  CHECK(publisher.finish(kPatience));
  CHECK(received.get().delivered == 7);
}

TEST_CASE("a subscriber gets the frames from its join on, and may leave at any time", "[sdk]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({30'000}, 30));
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  PublisherOptions options = rig.options();
  options.slots = 32;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber leaver = rig.subscriber(8);
  for (std::size_t number = 0; number < 5; ++number) rig.work.publish(publisher, *writer, number);
  for (std::size_t number = 0; number < 5; ++number)
    CHECK(leaver.next(kPatience)->epoch() == publisher.epoch());

  Subscriber joiner = rig.subscriber(32);
  leaver.close();
  CHECK(leaver.next(kPatience).outcome() == Outcome::ended);
  for (std::size_t number = 5; number < 30; ++number) rig.work.publish(publisher, *writer, number);
  CHECK(publisher.finish(kPatience));
  rig.work.receive_all(joiner, *reader, 5);
  CHECK(joiner.stats().published == 25);
  CHECK(publisher.stats().dropped_subscribers == 0);
}

TEST_CASE("one stream serves local, rdma, udp and tcp subscribers, in different memory, at once", "[sdk]") {
  const Rig rig({Transport::automatic, gpu_memory()}, Workload::random({200'000, 100}, 30), {.loss = 0.02});
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  const std::array<Route, 4> ways{Route{Transport::automatic, gpu_memory()},
                                  {Transport::rdma, cpu_memory()},
                                  {Transport::udp, "host"},
                                  {Transport::tcp, gpu_memory()}};
  std::deque<Subscriber> subscribers;
  std::vector<std::future<SubscriberStats>> received;
  for (const Route& way : ways) {
    subscribers.push_back(rig.client().subscriber(
        Rig::kStream, {.memory = memory_of(way.memory), .slots = 4, .transport = way.transport}));
    received.push_back(rig.drain(subscribers.back(), way.memory));
  }
  rig.work.publish_all(publisher, *worker);
  for (std::size_t i = 0; i < ways.size(); ++i) {
    CHECK(received[i].get().delivered == 30);
    CHECK(subscribers[i].path().value_or(Path()).transport == pipeline::kByPreference.at(i));
  }
}

TEST_CASE("write and read copy between the host and any memory, and defaults fill in the control", "[sdk]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({50'000}, 1));
  const Client client = rig.client();
  Publisher publisher = client.publisher(Rig::kStream, rig.options());
  Subscriber subscriber = client.subscriber(Rig::kStream, {.memory = memory_of(route.memory), .slots = 2});
  const ConstBytes sent = ConstBytes(rig.work.reference).first(50'000);
  const auto before = std::chrono::system_clock::now().time_since_epoch();
  for (std::uint64_t sequence = 0; sequence < 2; ++sequence) {
    Slot slot = *publisher.acquire(kPatience);
    slot.write(sent);
    const std::uint64_t given = publisher.publish(std::move(slot));
    CHECK(given == sequence);
    const Frame frame = *subscriber.next(kPatience);
    std::vector<std::byte> got(frame.size());
    frame.read(got);
    CHECK(std::ranges::equal(got, sent));
    CHECK(frame.index() == sequence);
    CHECK(frame.capture_time() >= before);
    CHECK(frame.control().empty());
  }
}

}  // namespace
}  // namespace framecast::test
