// The local transport's own promises, and changing transport.
#include <sys/mman.h>

#include "contract/reading.hpp"
#include "engine/host_device.hpp"

namespace framecast::test {
namespace {

std::vector<std::string> memories() {
  if (on_real_gpu()) return {"host", "pinned", "cuda"};
  return {"host", "guarded"};
}

TEST_CASE("like memory is shared in place, and unlike memory takes one copy, which is reported",
          "[sdk][sanitize]") {
  const std::string from = GENERATE(from_range(memories()));
  const std::string to = GENERATE(from_range(memories()));
  const Delivery delivery = GENERATE(Delivery::lossless, Delivery::latest);
  CAPTURE(from, to, to_string(delivery));
  const Rig rig({Transport::local, from}, Workload::random({100'000, 0, 33}, 12));
  const auto writer = rig.worker();
  const auto reader = make_worker(to, rig.work.reference);
  Publisher publisher = publisher_with(rig, 32);
  Subscriber subscriber =
      rig.client().subscriber(Rig::kStream, {.memory = memory_of(to), .delivery = delivery, .slots = 4});
  const bool unlike = (from == gpu_memory()) != (to == gpu_memory());
  for (std::size_t number = 0; number < 12; ++number) {
    rig.work.publish(publisher, *writer, number);
    const Frame frame = *subscriber.next(kPatience, reader->stream());
    rig.work.check(frame, *reader, number);
    CHECK(frame.copied() == unlike);
  }
  CHECK(reader->failures() == 0);
  const Path path = subscriber.path().value_or(Path());
  CAPTURE(path.why);
  CHECK(path.copies + publisher.paths().at(0).copies == (unlike ? 1 : 0));
  CHECK(subscriber.stats().copied == (unlike ? 12 : 0));
}

TEST_CASE("a subscriber sees the publisher's very slot, unless that cannot be shared", "[sdk]") {
  const bool adopted = GENERATE(false, true);
  const Rig rig({Transport::local, gpu_memory()}, Workload::random({1000}, 2));
  const auto worker = rig.worker();
  const engine::Buffer memory = worker->allocate(4096);
  Publisher publisher = publisher_with(rig, [&](PublisherOptions& options) {
    if (adopted) options.window = {memory.data(), 4096, 1024};
  });
  Subscriber subscriber = rig.subscriber();
  Slot slot = *publisher.acquire(kPatience, worker->stream());
  void* original = slot.data();
  worker->write(original, 0, 1000);
  publisher.publish(std::move(slot));
  const Frame frame = *subscriber.next(kPatience, worker->stream());
  CHECK(publisher.stats().published == 1);  // Its lock shows ThreadSanitizer an order that two mappings hide.
  worker->write(original, 61, 1000);        // Against the rules, to see whether it shows through.
  worker->check(frame.data(), adopted ? 0 : 61, 1000);
  CHECK(worker->failures() == 0);
  CHECK(publisher.paths().at(0).copies == (adopted ? 1 : 0));
  CHECK(subscriber.path().value_or(Path{.copies = 9}).copies == 0);
}

TEST_CASE("a subscriber cannot make a host window writable", "[sdk]") {
  const Rig rig({Transport::local, "host"}, Workload::random({4096}, 1));
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber();
  rig.work.publish(publisher, *rig.worker(), 0);
  const Frame frame = *subscriber.next(kPatience);
  CHECK(mprotect(const_cast<void*>(frame.data()), 4096, PROT_READ | PROT_WRITE) == -1);
  CHECK(errno == EACCES);
}

TEST_CASE("a stalled local subscriber is dropped, and keeps what it holds until it lets go", "[sdk]") {
  const Rig rig({Transport::local, GENERATE_COPY(cpu_memory(), gpu_memory())},
                Workload::random({10'000}, 40));
  const auto worker = rig.worker();
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) { options.stall_limit = 300ms; });
  Subscriber stalled = rig.subscriber(8);
  publish_range(rig, publisher, *worker, 0, 4);
  std::vector<Frame> held;
  while (held.size() < 3) held.push_back(*stalled.next(kPatience, worker->stream()));
  CHECK(stalled.next(0s).outcome() == Outcome::timed_out);  // It may not hold the whole window.
  publish_range(rig, publisher, *worker, 4, 40);
  CHECK(publisher.stats().dropped_subscribers == 1);

  for (const Frame& frame : held) rig.work.check(frame, *worker, frame.sequence());
  CHECK(worker->failures() == 0);
  std::vector<Slot> slots;
  CHECK(publisher.acquire(slots, 4, kPatience));
  CHECK(slots.size() == 1);
  held.clear();
  while (slots.size() < 4) REQUIRE(publisher.acquire(slots, 4, kPatience));
}

TEST_CASE("readers that are dropped in turn, with all that they hold, leave the publisher a slot", "[sdk]") {
  const Rig rig({Transport::local, "host"}, Workload::random({1000}, 60));
  const auto worker = rig.worker();
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) {
    options.stall_limit = 300ms;
    options.history = 1;
  });
  const Subscriber viewer = rig.subscriber(Delivery::latest);
  std::vector<Frame> held;
  std::vector<Subscriber> hoarders;
  for (std::size_t first = 0; first < 60; first += 20) {
    SubscriberOptions options = rig.reading(Delivery::lossless);
    options.history = 0;
    hoarders.push_back(rig.client().subscriber(Rig::kStream, options));
    for (std::size_t number = first; number < first + 3; ++number) {
      rig.work.publish(publisher, *worker, number);
      held.push_back(*hoarders.back().next(kPatience));
      CHECK(held.back().copied() == (first > 0));
    }
    publish_range(rig, publisher, *worker, first + 3, first + 20);
  }
  CHECK(publisher.stats().dropped_subscribers == 3);
  for (const Frame& frame : held) rig.work.check(frame, *worker, frame.sequence());
  CHECK(worker->failures() == 0);
}

TEST_CASE("a stalled multicast reader gives way when the only free slot is pinned", "[sdk]") {
  const Rig rig({Transport::automatic, "host"}, Workload::random({20'000}, 30));
  const auto worker = rig.worker();
  Publisher publisher = publisher_with(rig, 3);
  Subscriber near = rig.subscriber(Delivery::latest);
  const Subscriber far =
      rig.client().subscriber(Rig::kStream, {.delivery = Delivery::latest, .transport = Transport::rdma});
  rig.work.publish(publisher, *worker, 0);
  const Frame pinned = *near.next(kPatience);
  CHECK_FALSE(pinned.copied());
  StandInFabric::change({.loss = 1});
  for (std::size_t number = 1; number < 30; ++number) {
    REQUIRE(publisher.acquire(5s));
    rig.work.publish(publisher, *worker, number);
    std::this_thread::sleep_for(1ms);
  }
  StandInFabric::change({});
}

TEST_CASE("frames that were offered outlive a publisher that closes", "[sdk]") {
  const Rig rig({Transport::local, GENERATE_COPY(cpu_memory(), gpu_memory())}, Workload::random({10'000}, 3));
  const auto worker = rig.worker();
  Subscriber subscriber = rig.subscriber();
  {
    Publisher publisher = rig.publisher();
    Subscriber witness = rig.subscriber();
    publish_range(rig, publisher, *worker, 0, 3);
    for (int count = 0; count < 3; ++count) CHECK(witness.next(kPatience));
    publisher.abort();
  }
  const Story story = read_to_end(subscriber, rig.work, *worker).begin()->second;
  CHECK(story.frames.size() == 3);
  check_contains(story.failure, "the publisher went away");
}

TEST_CASE("when multicast stops mid-stream, a subscriber moves to tcp, says why and loses nothing", "[sdk]") {
  const Delivery delivery = GENERATE(Delivery::lossless, Delivery::latest);
  CAPTURE(to_string(delivery));
  const Rig rig({Transport::automatic, gpu_memory()}, Workload::random({50'000, 9}, 60));
  rig.control->hide_local();
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(delivery);
  CHECK(subscriber.path().value_or(Path()).transport == Transport::rdma);
  auto reading = follow(rig, subscriber);
  for (std::size_t number = 0; number < 60; ++number) {
    if (number == 30) StandInFabric::change({.loss = 1});
    if (number % 4 == 0) publisher.mark({});
    rig.work.publish(publisher, *worker, number);
  }
  CHECK(eventually([&] { return subscriber.stats().published == 60; }));
  CHECK(publisher.finish(kPatience));

  const Story story = reading.get().at(publisher.epoch());
  CHECK(story.markers.size() == 15);
  CHECK(story.frames.back() == 59);
  if (delivery == Delivery::lossless) CHECK(story.frames.size() == 60);
  const Path path = subscriber.path().value_or(Path());
  CHECK(path.transport == Transport::tcp);
  check_contains(path.why, "not rdma: its multicast stopped arriving");
  CHECK(publisher.stats().dropped_subscribers == 0);
}

TEST_CASE("frames that cannot be repaired in time are lost to the network, by range", "[sdk]") {
  const Rig rig({Transport::rdma, gpu_memory()}, Workload::random({20'000}, 9));
  const auto worker = rig.worker();
  Publisher publisher = publisher_with(rig, 16);
  Subscriber subscriber = rig.subscriber(Delivery::best_effort, 16);
  Subscriber pacer = rig.subscriber(Delivery::lossless, 16);
  auto reading = follow(rig, subscriber);
  publish_range(rig, publisher, *worker, 0, 2);
  REQUIRE(eventually([&] { return subscriber.stats().delivered == 2; }));
  // Seven frames go unheard, and by the time they are missed the publisher has only its newest four.
  const std::uint64_t before = StandInFabric::counters().gathered_from_gpu;
  StandInFabric::change({.loss = 1});
  publish_range(rig, publisher, *worker, 2, 9);
  REQUIRE(eventually([&] { return StandInFabric::counters().gathered_from_gpu >= before + 7 * 5; }));
  pacer.close();
  REQUIRE(eventually([&] { return publisher.stats().subscribers == 1; }));
  StandInFabric::change({});
  CHECK(eventually([&] { return subscriber.stats().published == 9; }));
  CHECK(publisher.finish(kPatience));
  CHECK(reading.get().at(publisher.epoch()).missed == std::vector<Missed>{{2, 3, Missed::Cause::network}});
}

TEST_CASE("a subscriber that joins an adopted window costs no copy of frames that it will not get", "[sdk]") {
  const Rig rig({Transport::local, "host"}, Workload::random({1000}, 1));
  const engine::Buffer memory = engine::allocate_host(4096);
  PublisherOptions options = rig.options();
  options.slots = 4;
  options.window = {memory.data(), 4096, 1024};
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  for (int frame = 0; frame < 8; ++frame) publisher.publish(*publisher.acquire(kPatience));

  REQUIRE(mprotect(memory.data(), 4096, PROT_NONE) == 0);  // A copy would now crash.
  Subscriber subscriber = rig.subscriber();
  REQUIRE(mprotect(memory.data(), 4096, PROT_READ | PROT_WRITE) == 0);
  publisher.publish(*publisher.acquire(kPatience));
  CHECK(subscriber.next(kPatience)->sequence() == 8);
}

}  // namespace
}  // namespace framecast::test
