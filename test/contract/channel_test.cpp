// What a channel promises, by RC and by TCP.
#include "contract/reading.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::test {
namespace {

std::vector<Route> channel_routes() {
  std::vector<Route> routes = all_routes();
  std::erase_if(routes, [](const Route& route) {
    return route.transport == Transport::local || route.transport == Transport::udp || !route.multicast;
  });
  return routes;
}

Channel end_of(const Rig& rig, const char* name, const char* peer) {
  return rig.client().channel(name, peer, {memory_of(rig.route.memory), rig.route.transport, kPatience});
}

// From the rig's kind of memory, behind the work that writes it.
void send_all(const Rig& rig, Channel& channel) {
  const auto worker = rig.worker();
  const engine::Buffer buffer = worker->allocate(rig.work.largest());
  for (const Workload::Slice& message : rig.work.frames) {
    worker->write(buffer.data(), message.offset, message.bytes);
    std::ignore = *channel.send(buffer.data(), message.bytes, kPatience, worker->stream());
  }
}

void receive_all(const Rig& rig, Channel& channel) {
  const auto worker = rig.worker();
  for (const Workload::Slice& expected : rig.work.frames) {
    const Channel::Message message = *channel.receive(kPatience, worker->stream());
    REQUIRE(message.size() == expected.bytes);
    worker->check(message.data(), expected.offset, expected.bytes);
  }
  CHECK(worker->failures() == 0);
}

TEST_CASE("messages of every size go both ways in order, whichever end opens first",
          "[sdk][contract][sanitize]") {
  const Route route = GENERATE(from_range(channel_routes()));
  const bool listener_first = GENERATE(true, false);
  CAPTURE(route, listener_first);
  // Around one send, the largest message that is sent rather than READ, one READ and one chunk.
  const Rig rig(route,
                Workload::random({0, 1, 2024, 2025, 32'384, 32'385, 262'144, 262'145, 3'000'000, 0}, 20));
  Channel first = listener_first ? end_of(rig, "camera", "console") : end_of(rig, "console", "camera");
  check_contains(first.path(10ms).message(), "has not come");
  Channel second = listener_first ? end_of(rig, "console", "camera") : end_of(rig, "camera", "console");
  send_all(rig, first);
  send_all(rig, second);
  receive_all(rig, first);
  CHECK(first.path(0s)->transport == route.transport);
  CHECK(first.path(0s)->staged ==
        (route.memory == gpu_memory() && (route.transport == Transport::tcp || !route.gpu_direct)));
  CHECK(first.finish(kPatience));
  receive_all(rig, second);
  CHECK(second.receive(kPatience).outcome() == Outcome::ended);
  CHECK(second.send({}, kPatience).outcome() == Outcome::ended);
  CHECK(second.finish(kPatience));
  CHECK(rig.client().streams().empty());
}

TEST_CASE("the largest message arrives, and holds back the next until it is taken", "[sdk][large]") {
  const Route route = GENERATE(from_range(channel_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({limits::kMessageBytes}, 1));
  Channel one = end_of(rig, "a", "b");
  Channel other = end_of(rig, "b", "a");
  send_all(rig, one);
  CHECK(one.send({}, 100ms).outcome() == Outcome::timed_out);
  receive_all(rig, other);
  CHECK(one.send({}, kPatience));
}

TEST_CASE("a burst of small messages keeps its order", "[sdk][contract]") {
  const Route route = GENERATE(from_range(channel_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({8, 100}, 400));
  Channel one = end_of(rig, "a", "b");
  Channel other = end_of(rig, "b", "a");
  send_all(rig, one);
  CHECK(one.finish(kPatience));
  receive_all(rig, other);
}

TEST_CASE("a peer that hangs up fails the channel after its whole messages, which outlive it",
          "[sdk][contract]") {
  const Route route = GENERATE(from_range(channel_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({100'000}, 1));
  const ConstBytes table = ConstBytes(rig.work.reference).first(100'000);
  std::optional<Channel::Message> kept;
  {
    Channel one = end_of(rig, "a", "b");
    Channel other = end_of(rig, "b", "a");
    CHECK(one.send(table, kPatience));
    kept = *other.receive(kPatience);
    auto waiting = std::async(std::launch::async, [&] { return one.receive(kForever).outcome(); });
    one.abort();
    CHECK(waiting.get() == Outcome::ended);
    check_contains(other.receive(kPatience).message(), "the channel to a failed: it went away");
  }
  std::vector<std::byte> bytes(kept->size());
  kept->read(bytes);
  CHECK(std::ranges::equal(bytes, table));
}

TEST_CASE("a channel fails when its peer is silent, and only then", "[sdk]") {
  const Rig rig({GENERATE(Transport::rdma, Transport::tcp), "host"}, Workload::random({1}, 1));
  // An idle peer speaks every 500 ms.
  const Timeout limit = std::chrono::milliseconds(GENERATE(100, 1500));
  Channel patient = end_of(rig, "a", "b");
  Channel watchful =
      rig.client().channel("b", "a", {.transport = rig.route.transport, .silence_limit = limit});
  const Result<Channel::Message> result = watchful.receive(limit < 500ms ? kPatience : 2s);
  CHECK(result.message() == (limit < 500ms ? "the channel to a failed: it has been silent for 0.1 s" : ""));
}

TEST_CASE("a channel's mistakes are named", "[sdk]") {
  const Rig rig({Transport::tcp, "host"}, Workload::random({1}, 1));
  const Client client = rig.client();
  const auto opening = [&](const char* name, const char* peer, Transport transport) {
    return error_of([&] { std::ignore = client.channel(name, peer, {.transport = transport}); });
  };
  check_contains(opening("a", "a", Transport::tcp), "different names");
  check_contains(opening("a:b", "c", Transport::tcp), "not a valid endpoint name");
  check_contains(opening("a", "b", Transport::udp), "by rdma or tcp, not udp");
  Channel by_tcp = client.channel("a", "b", {.transport = Transport::tcp});
  check_contains(error_of([&] { std::ignore = by_tcp.send(&rig, limits::kMessageBytes + 1, 0s); }),
                 "over the limit");
  check_contains(client.channel("b", "a", {.transport = Transport::rdma}).path(kPatience).message(),
                 "no transport in common");
  CHECK(client.channel("b", "a").path(kPatience)->transport == Transport::tcp);
}

}  // namespace
}  // namespace framecast::test
