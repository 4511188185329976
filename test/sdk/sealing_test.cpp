// Sealed streams on every transport, and what becomes of them when the daemon's rights change.
#include "sdk/rig.hpp"
#include "support/few_descriptors.hpp"

namespace framecast::test {
namespace {

std::vector<Route> sealed_routes() {
  std::vector<Route> routes;
  for (const std::string& memory : {gpu_memory(), cpu_memory()}) {
    for (const Transport transport : {Transport::udp, Transport::tcp, Transport::rdma}) {
      routes.push_back(Route{transport, memory}.seal());
      routes.push_back(Route::striped(transport, memory).seal());
    }
    routes.push_back(Route{Transport::rdma, memory, true, false}.seal());
  }
  return routes;
}

bool shows(const std::vector<std::vector<std::byte>>& traffic, ConstBytes secret) {
  return std::ranges::any_of(traffic,
                             [&](ConstBytes packet) { return !std::ranges::search(packet, secret).empty(); });
}

/// Publishes on another thread, a frame every few milliseconds, until it goes.
class Film {
 public:
  Film(const Rig& rig, Publisher& publisher)
      : thread_([&, worker = rig.worker()](const std::stop_token& stop) {
          for (; !stop.stop_requested() && frames_ < rig.work.frames.size();
               std::this_thread::sleep_for(20ms))
            rig.work.publish(publisher, *worker, frames_++);
          std::ignore = publisher.finish(kPatience);
        }) {}

  std::uint64_t end() {
    thread_ = {};
    return frames_;
  }

 private:
  std::uint64_t frames_ = 0;
  std::jthread thread_;
};

// Checks each frame until the end, and gives that.
std::future<Result<>> read_on(const Rig& rig, Subscriber& subscriber) {
  return std::async(std::launch::async, [&, worker = rig.worker()] {
    for (;;) {
      const Result<Frame> frame = subscriber.next(kPatience, worker->stream());
      if (!frame && worker->failures() > 0) return Result<>(Outcome::failed, "a frame was wrong");
      if (!frame) return frame.retyped<std::monostate>();
      rig.work.check(*frame, *worker, frame->sequence());
    }
  });
}

std::uint32_t key_of(const Rig& rig) {
  return rig.control->list(Rig::kStream).at(0).publishers.at(0).key_id;
}

constexpr Duration kKeyChange = engine::Keyring::kNotice + engine::Keyring::kOverlap + 200ms;

TEST_CASE("sealed frames of every size arrive, by every transport", "[sdk][sealing]") {
  const Route route = GENERATE(from_range(sealed_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({300'000, 0, 17, 5000}, 60), {.loss = 0.02, .reordering = 0.02});
  Publisher publisher = rig.publisher();
  Subscriber first = rig.subscriber();
  Subscriber second = rig.subscriber(std::size_t{0});
  auto firsts = rig.drain(first);
  auto seconds = rig.drain(second);
  rig.work.publish_all(publisher, *rig.worker());
  for (const SubscriberStats& stats : {firsts.get(), seconds.get()})
    CHECK(std::pair(stats.delivered, stats.rejected_packets) == std::pair(60UL, 0UL));
  CHECK(publisher.stats().rejected_packets == 0);
  const Path path = first.path().value_or(Path());
  CHECK((path.sealed && publisher.paths().front().sealed));
  CHECK(std::pair(path.transport, std::size_t{path.stripes}) == std::pair(route.transport, route.stripes));
  CHECK(StandInFabric::counters().reads + StandInFabric::counters().gathered_from_gpu == 0);
}

TEST_CASE("the fabric shows no payload, control block, marker, name or ticket of a sealed stream",
          "[sdk][sealing]") {
  const bool sealed = GENERATE(false, true);
  const bool multicast = GENERATE(false, true);
  CAPTURE(sealed, multicast);
  const Route route{Transport::rdma, "host", true, multicast};
  const Rig rig(sealed ? route.seal() : route, Workload::random({9000}, 1), {.records = true});
  const auto text = [](std::string_view words) { return std::as_bytes(std::span(words)); };
  Publisher publisher = rig.client().publisher(
      Rig::kStream, {.frame_bytes = 9000, .control_bytes = 32, .transport = Transport::rdma});
  Subscriber subscriber = rig.client().subscriber(Rig::kStream, {.name = "a secret name"});
  Slot slot = *publisher.acquire(kPatience);
  slot.write(text("a secret payload"));
  publisher.mark({.metadata = {{"patient", "a secret marker"}}});
  publisher.publish(std::move(slot), {.control = text("a secret control")});
  REQUIRE(subscriber.next(kPatience));
  Channel one = rig.client().channel("a", "b", {.transport = Transport::rdma});
  Channel other = rig.client().channel("b", "a", {.transport = Transport::rdma});
  std::ignore = *one.send("a secret message", 16, kPatience);
  CHECK(other.receive(kPatience)->size() == 16);
  CHECK(other.path(0s)->sealed == sealed);

  std::vector<std::vector<std::byte>> traffic = StandInFabric::traffic(true);
  std::ranges::move(StandInFabric::traffic(false), std::back_inserter(traffic));
  const std::uint64_t ticket = rig.control->enrol({Rig::kStream, {.id = 1}}).grants.begin()->second.ticket;
  for (const char* secret : {"a secret name", "a secret marker", "a secret control", "a secret message"})
    CHECK(shows(traffic, text(secret)) == !sealed);
  CHECK(shows(traffic, engine::bytes_of(ticket)) == !sealed);
  CHECK((shows(traffic, text("a secret payload")) || StandInFabric::counters().reads > 0) == !sealed);
}

TEST_CASE("each replayed or altered packet is counted, and changes nothing", "[sdk][sealing]") {
  const Rig rig(Route{Transport::rdma, gpu_memory()}.seal(), Workload::random({9000}, 20), {.records = true});
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(32);
  const auto worker = rig.worker();
  for (std::size_t number = 0; number < 3; ++number) rig.work.publish(publisher, *worker, number);
  std::ignore = *publisher.flush(kPatience);
  std::vector<std::vector<std::byte>> packets = StandInFabric::traffic(true);
  std::erase_if(packets,
                [](ConstBytes packet) { return packet[3] != static_cast<std::byte>(mcast::Type::data); });
  REQUIRE(packets.size() == 9);
  for (std::vector<std::byte>& packet : packets) {
    StandInFabric::inject(packet);
    packet[4] ^= std::byte{0x40};
    packet[rig.options().control_bytes + mcast::kFixedHeaderBytes + 16] ^= std::byte{1};
    packet.resize(4096);
    StandInFabric::inject(packet);
  }
  CHECK(eventually([&] { return subscriber.stats().rejected_packets == 18; }));
  for (std::size_t number = 3; number < 20; ++number) rig.work.publish(publisher, *worker, number);
  auto stats = rig.drain(subscriber);
  std::ignore = *publisher.finish(kPatience);
  const SubscriberStats end = stats.get();
  CHECK(std::tuple(end.delivered, end.duplicate_packets, end.rejected_packets) == std::tuple(20U, 0U, 18U));
}

TEST_CASE("a subscriber that loses its right is shut out, and the others lose nothing as the key changes",
          "[sdk][sealing]") {
  const Route route =
      GENERATE(Route::striped(Transport::udp, gpu_memory()), Route{Transport::tcp, cpu_memory()},
               Route{Transport::rdma, cpu_memory()}, Route{Transport::local, cpu_memory()});
  CAPTURE(route);
  const Rig rig(route.seal(), Workload::random({5000, 0}, 3000));
  PublisherOptions options = rig.options();
  options.patient = true;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber member = rig.subscriber();
  SubscriberOptions visiting = rig.reading(Delivery::lossless);
  visiting.name = InProcessControl::kVisitor;
  Subscriber visitor = rig.client().subscriber(Rig::kStream, visiting);
  auto members = read_on(rig, member);
  auto visitors = read_on(rig, visitor);
  Film film(rig, publisher);
  REQUIRE(eventually([&] { return visitor.stats().delivered > 0; }));
  const std::uint32_t old_key = key_of(rig);

  rig.control->revoke();
  check_contains(visitors.get().message(), "right");
  REQUIRE(eventually([&] { return key_of(rig) != old_key; }));
  Subscriber joiner = rig.subscriber();  // While the publisher still seals with the old key.
  auto joiners = read_on(rig, joiner);
  std::this_thread::sleep_for(kKeyChange);
  const std::uint64_t frames = film.end();
  CHECK((members.get().outcome() == Outcome::ended && joiners.get().outcome() == Outcome::ended));
  CHECK(member.stats().delivered == frames);
  CHECK(joiner.stats().delivered > 0);
  CHECK(std::pair(publisher.stats().joined, publisher.stats().abandoned_subscribers) == std::pair(3UL, 0UL));
}

TEST_CASE("a subscriber that lacks the new key gets nothing, and no frame is lost once it has that",
          "[sdk][sealing]") {
  const Route route = Route{GENERATE(Transport::udp, Transport::tcp, Transport::rdma), cpu_memory()}.seal();
  CAPTURE(route);
  const Rig rig(route, Workload::random({5000}, 3000));
  PublisherOptions options = rig.options();
  options.stall_limit = kPatience;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber subscriber = rig.subscriber();
  auto end = read_on(rig, subscriber);
  Film film(rig, publisher);
  const std::uint32_t old_key = key_of(rig);
  rig.control->withhold_keys(true);
  rig.control->change_audience();
  CHECK(eventually([&] { return key_of(rig) != old_key; }));
  std::this_thread::sleep_for(kKeyChange);
  const std::uint64_t stuck_at = subscriber.stats().delivered;
  std::this_thread::sleep_for(500ms);
  CHECK(subscriber.stats().delivered == stuck_at);
  CHECK(publisher.stats().published > stuck_at);

  rig.control->withhold_keys(false);
  CHECK(eventually([&] { return subscriber.stats().delivered > stuck_at + 20; }));
  const std::uint64_t frames = film.end();
  const Result<> ending = end.get();
  CAPTURE(ending.message());
  CHECK(ending.outcome() == Outcome::ended);
  CHECK(subscriber.stats().delivered == frames);
}

TEST_CASE("members that lose their right end, and say so, in the clear too", "[sdk][sealing]") {
  const Rig rig({Transport::tcp, cpu_memory()}, Workload::random({100}, 1));
  PublisherOptions options = rig.options();
  options.name = InProcessControl::kVisitor;
  Publisher publisher = rig.client().publisher("own", options);
  Subscriber waiting = rig.client().subscriber(Rig::kStream, {.name = InProcessControl::kVisitor});
  rig.control->revoke();
  const Result<Frame> end = waiting.next(kPatience);
  CHECK(std::pair(end.outcome(), end.cause()) == std::pair(Outcome::failed, ErrorCause::no_right));
  check_contains(publisher.wait_for(1, kPatience).message(), "no right");
}

TEST_CASE("a channel that waits follows a new key, and ends if it loses its right", "[sdk][sealing]") {
  const Rig rig(Route{Transport::tcp, "host"}.seal(), Workload::random({1}, 1));
  const auto key = [&] { return rig.control->list("a:b").at(0).publishers.at(0).key_id; };
  Channel listener = rig.client().channel("a", "b");
  Channel visitors = rig.client().channel(InProcessControl::kVisitor, "z");
  const std::uint32_t old_key = key();
  rig.control->revoke();
  CHECK(eventually([&] { return key() != old_key; }));
  check_contains(visitors.path(kPatience).message(), "no right");
  Channel caller = rig.client().channel("b", "a");
  std::ignore = *caller.send("x", 1, kPatience);
  CHECK(listener.receive(kPatience)->size() == 1);
}

TEST_CASE("sealed streams share sockets too", "[sdk][sealing]") {
  constexpr std::size_t kMany = 10;
  const Rig rig(Route{Transport::udp, "host"}.seal(), Workload::random({20'000, 5}, 10));
  const FewDescriptors few(1024, 512);
  std::deque<Publisher> publishers;
  while (publishers.size() < kMany) publishers.push_back(rig.publisher());
  Subscriber subscriber = rig.subscriber();
  auto end = read_on(rig, subscriber);
  for (Publisher& publisher : publishers) rig.work.publish_all(publisher, *rig.worker());
  CHECK(end.get().outcome() == Outcome::ended);
  CHECK(std::pair(subscriber.stats().delivered, subscriber.stats().rejected_packets) ==
        std::pair(10 * kMany, 0UL));
}

TEST_CASE("an end of a sealed stream that requires GPUDirect is told the remedy", "[sdk][sealing]") {
  const Rig rig(Route{Transport::rdma, gpu_memory()}.seal(), Workload::random({100}, 1));
  PublisherOptions options = rig.options();
  options.require_gpu_direct = true;
  check_contains(error_of([&] { std::ignore = rig.client().publisher(Rig::kStream, options); }),
                 "tls.clear_streams");
  const Publisher publisher = rig.publisher();
  CHECK(publisher.paths().front().staged);
  SubscriberOptions reading = rig.reading(Delivery::lossless);
  reading.require_gpu_direct = true;
  check_contains(error_of([&] { std::ignore = rig.client().subscriber(Rig::kStream, reading); }),
                 "tls.clear_streams");
}

}  // namespace
}  // namespace framecast::test
