// The user's own threads send and receive small frames, in the loop's place.
#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

Publisher polling_publisher(const Rig& rig) {
  PublisherOptions options = rig.options();
  options.busy_poll = true;
  return rig.client().publisher(Rig::kStream, options);
}

Subscriber polling_subscriber(const Rig& rig, std::size_t slots = 4) {
  SubscriberOptions options = rig.reading(Delivery::lossless, slots);
  options.busy_poll = true;
  return rig.client().subscriber(Rig::kStream, options);
}

TEST_CASE("busy polling delivers through loss, and still times out", "[sdk]") {
  const Rig rig(GENERATE(from_range(all_routes())), Workload::random({100, 0, 9000}, 200), {.loss = 0.05});
  CAPTURE(rig.route);
  Publisher publisher = polling_publisher(rig);
  Subscriber subscriber = polling_subscriber(rig);
  CHECK(subscriber.next(5ms).outcome() == Outcome::timed_out);
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(received.get().delivered == 200);
}

TEST_CASE("once a subscriber stops polling, the loop receives for it again", "[sdk]") {
  const Rig rig({GENERATE(Transport::udp, Transport::tcp, Transport::rdma), "host"},
                Workload::random({100}, 50));
  CAPTURE(rig.route);
  Publisher publisher = polling_publisher(rig);
  Subscriber subscriber = polling_subscriber(rig, 64);
  CHECK(subscriber.next(5ms).outcome() == Outcome::timed_out);
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(rig.drain(subscriber).get().delivered == 50);
}

TEST_CASE("each burst on a busy stream arrives whole, with no later frame to push it", "[sdk]") {
  constexpr std::size_t kBursts = 20;
  constexpr std::size_t kBurst = 50;
  const Rig rig(GENERATE(from_range(stream_routes())), Workload::random({8}, kBursts * kBurst));
  CAPTURE(rig.route);
  PublisherOptions options = rig.options();
  options.slots = 2 * kBurst;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber subscriber = rig.subscriber();
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  for (std::size_t first = 0; first < kBursts * kBurst; first += kBurst) {
    writer->dawdle(std::chrono::milliseconds(first / kBurst % 2));
    for (std::size_t number = first; number < first + kBurst; ++number)
      rig.work.publish(publisher, *writer, number);
    for (std::size_t number = first; number < first + kBurst; ++number)
      rig.work.check(*subscriber.next(kPatience, reader->stream()), *reader, number);
  }
  CHECK(reader->failures() == 0);
}

TEST_CASE("a client's other streams go on while its idle subscribers poll", "[sdk]") {
  const Rig rig({Transport::udp, "host"}, Workload::random({100, 100'000}, 200));
  const Client client = rig.client();
  const Publisher silent = client.publisher("silent", {.frame_bytes = 64, .transport = Transport::udp});
  std::array idle{client.subscriber("silent", {.busy_poll = true}),
                  client.subscriber("silent", {.busy_poll = true})};
  std::vector<std::future<Outcome>> polls;
  polls.reserve(idle.size());
  for (Subscriber& one : idle)
    polls.push_back(std::async(std::launch::async, [&one] { return one.next(kPatience).outcome(); }));
  Publisher publisher = client.publisher(Rig::kStream, rig.options());
  Subscriber subscriber = client.subscriber(Rig::kStream, rig.reading(Delivery::lossless, 4));
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *rig.worker());
  CHECK(received.get().delivered == 200);
  for (Subscriber& one : idle) one.close();
  for (auto& poll : polls) CHECK(poll.get() == Outcome::ended);
}

TEST_CASE("either end may be closed while another thread polls in the loop's place", "[sdk]") {
  const Rig rig(GENERATE(from_range(host_routes())), Workload::random({100}, 1));
  CAPTURE(rig.route);
  Publisher publisher = polling_publisher(rig);
  Subscriber subscriber = polling_subscriber(rig);
  auto reading = std::async(std::launch::async, [&] {
    for (;;) {
      if (const Result<Frame> frame = subscriber.next(kPatience); !frame) return frame.outcome();
    }
  });
  auto writing = std::async(std::launch::async, [&] {
    return error_of([&] {
      for (const Time end = Clock::now() + kPatience; Clock::now() < end;)
        publisher.publish(*publisher.acquire(kPatience));
    });
  });
  CHECK(eventually([&] { return subscriber.stats().delivered > 100; }));
  subscriber.close();
  CHECK(reading.get() == Outcome::ended);
  publisher.abort();
  check_contains(writing.get(), "has ended");
}

}  // namespace
}  // namespace framecast::test
