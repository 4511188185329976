// One subscriber's pool, under several publishers.
#include <set>

#include "contract/reading.hpp"
#include "engine/host_device.hpp"
#include "support/few_descriptors.hpp"

namespace framecast::test {
namespace {

constexpr std::size_t kFrameBytes = 4U << 20U;
constexpr std::size_t kSlots = 16;   // The default for such frames.
constexpr std::size_t kBudget = 32;  // In frames.
constexpr std::size_t kPublishers = 8;

std::vector<Route> pooled_routes() {
  return {{Transport::udp, cpu_memory()},         {Transport::udp, gpu_memory()},
          {Transport::tcp, gpu_memory()},         {Transport::rdma, gpu_memory()},
          {Transport::rdma, gpu_memory(), false}, {Transport::rdma, cpu_memory(), true, false}};
}

/// A short frame takes a whole block too, and is quicker under a sanitizer. The first sets the blocks' size.
Workload short_frames(std::size_t count) {
  Workload work = Workload::random({kFrameBytes}, count);
  for (Workload::Slice& frame : std::span(work.frames).subspan(1)) frame.bytes = 100'000;
  return work;
}

/// Publishers that have all been joined before any sends its workload. Live ones end only in `finish`, as
/// they would give a lossy reader just a second to fetch the last frame.
class Senders {
 public:
  Senders(const Rig& rig, std::size_t count, bool live) {
    while (publishers_.size() < count) {
      publishers_.push_back(publisher_with(rig, [&](PublisherOptions& options) {
        options.slots = 4;
        options.live = live;
      }));
      REQUIRE(publishers_.back().wait_for(1, kPatience));
    }
    for (Publisher& publisher : publishers_) {
      runs_.push_back(std::async(std::launch::async, [&rig, &publisher, live, worker = rig.worker()] {
        for (std::size_t number = 0; number < rig.work.frames.size(); ++number) {
          rig.work.publish(publisher, *worker, number);
          if (live) std::ignore = publisher.flush(50ms);
        }
        return live || publisher.finish(kPatience);
      }));
    }
  }

  [[nodiscard]] std::uint64_t published() const {
    std::uint64_t frames = 0;
    for (const Publisher& publisher : publishers_) frames += publisher.stats().published;
    return frames;
  }
  bool finish() {
    return std::ranges::all_of(runs_, [](std::future<bool>& run) { return run.get(); }) &&
           std::ranges::all_of(publishers_,
                               [](Publisher& one) { return static_cast<bool>(one.finish(kPatience)); });
  }

 private:
  std::deque<Publisher> publishers_;
  std::vector<std::future<bool>> runs_;
};

Subscriber subscribe(const Rig& rig, Delivery delivery, std::size_t publishers) {
  SubscriberOptions options = rig.reading(delivery, 0);
  options.publishers = publishers;
  return rig.client().subscriber(Rig::kStream, options);
}

/// Reads until it has had each publisher's last frame, and gives the number of places that frames lay in.
std::size_t count_blocks(const Rig& rig, Subscriber& subscriber) {
  const auto worker = rig.worker();
  std::set<const void*> blocks;
  for (std::size_t last_frames = 0; last_frames < kPublishers;) {
    const Frame frame = *subscriber.next(kPatience, worker->stream());
    rig.work.check(frame, *worker, frame.sequence());
    blocks.insert(frame.data());
    last_frames += frame.sequence() == kSlots - 1 ? 1U : 0U;
    REQUIRE(worker->failures() == 0);
  }
  return blocks.size();
}

TEST_CASE("publishers share a slow subscriber's memory, and it loses nothing", "[sdk][pool]") {
  const Rig rig(GENERATE(from_range(pooled_routes())), short_frames(kSlots));
  CAPTURE(rig.route);
  Subscriber subscriber = subscribe(rig, Delivery::lossless, kPublishers);
  Senders senders(rig, kPublishers, false);
  REQUIRE(eventually([&] { return senders.published() >= kBudget + 3 * kPublishers; }));
  std::this_thread::sleep_for(500ms);
  CHECK(count_blocks(rig, subscriber) <= kBudget + 3 * kPublishers);
  CHECK(subscriber.stats().delivered == kPublishers * kSlots);
  CHECK(senders.finish());
}

TEST_CASE("a program may hold all its slots of every publisher, beyond the pool's budget", "[sdk][pool]") {
  const Rig rig(GENERATE(from_range(pooled_routes())), short_frames(kSlots), {.loss = 0.02});
  CAPTURE(rig.route);
  const auto worker = rig.worker();
  Subscriber subscriber = subscribe(rig, Delivery::lossless, 4);
  Senders senders(rig, 4, false);
  std::vector<Frame> held;
  while (held.size() < 4 * kSlots) REQUIRE(subscriber.next(held, kSlots, kPatience, worker->stream()));
  for (const Frame& frame : held) rig.work.check(frame, *worker, frame.sequence());
  CHECK(worker->failures() == 0);
  CHECK(senders.finish());
}

TEST_CASE("live publishers do not grow the pool of a subscriber that has stopped reading", "[sdk][pool]") {
  const Rig rig({GENERATE(Transport::udp, Transport::tcp, Transport::rdma), gpu_memory()},
                Workload::random({kFrameBytes}, kSlots));
  const Delivery delivery = GENERATE(Delivery::lossless, Delivery::best_effort);
  CAPTURE(rig.route, delivery);
  Subscriber subscriber = subscribe(rig, delivery, kPublishers);
  Senders senders(rig, kPublishers, true);
  REQUIRE(eventually([&] { return senders.published() == kPublishers * kSlots; }));
  CHECK(count_blocks(rig, subscriber) <= 2 * kBudget + kPublishers);
  CHECK(senders.finish());
  const SubscriberStats stats = subscriber.stats();
  CHECK(stats.delivered >= kPublishers);
  CHECK(stats.delivered + stats.skipped + stats.lost == kPublishers * kSlots);
  CHECK(subscriber.loss().empty() == (delivery != Delivery::lossless || stats.lost == 0));
}

constexpr std::size_t kWindowBytes = 4 * kFrameBytes;

TEST_CASE("many publishers' GPUDirect takes one pool and two rings of a subscriber's BAR1",
          "[sdk][pool][rdma]") {
  constexpr std::size_t kMany = 16;
  constexpr std::size_t kPoolBytes = (kBudget + kMany) * kFrameBytes;
  constexpr std::size_t kRingBytes = 128U << 20U;
  const Rig rig({Transport::rdma, gpu_memory()}, short_frames(1),
                {.loss = 0.01, .bar_bytes = kMany * kWindowBytes + kPoolBytes + 2 * kRingBytes});
  Subscriber subscriber = subscribe(rig, Delivery::lossless, kMany);
  Senders senders(rig, kMany, false);
  CHECK(follow(rig, subscriber).get().size() == kMany);
  CHECK(senders.finish());
  CHECK(subscriber.stats().delivered == kMany);
  CHECK(StandInFabric::counters().read_into_gpu > 0);
  for (const Account& account : subscriber.accounts()) CHECK_FALSE(account.path.staged);
}

TEST_CASE("a pool that outgrows BAR1 goes on staged, and loses nothing", "[sdk][pool][rdma]") {
  const bool multicast = GENERATE(true, false);
  const Rig rig({Transport::rdma, gpu_memory(), true, multicast}, short_frames(kSlots));
  const auto worker = rig.worker();
  Subscriber subscriber = subscribe(rig, Delivery::lossless, 4);
  std::deque<Publisher> publishers;
  while (publishers.size() < 4)
    REQUIRE(publishers.emplace_back(publisher_with(rig, 4)).wait_for(1, kPatience));
  StandInFabric::change({.loss = 0.02, .bar_bytes = 0, .multicast = multicast});
  auto sending = std::async(std::launch::async, [&, user = rig.worker()] {
    for (Publisher& publisher : publishers) rig.work.publish_all(publisher, *user);
  });
  std::vector<Frame> held;
  while (held.size() < 4 * kSlots) REQUIRE(subscriber.next(held, kSlots, kPatience, worker->stream()));
  sending.get();
  for (const Frame& frame : held) rig.work.check(frame, *worker, frame.sequence());
  CHECK(worker->failures() == 0);
  CHECK(subscriber.stats().lost == 0);
  CHECK(std::ranges::any_of(subscriber.accounts(), [](const Account& one) { return one.path.staged; }));
}

TEST_CASE("a pool that outgrows BAR1 fails a subscriber that requires GPUDirect", "[sdk][pool][rdma]") {
  const Rig rig({Transport::rdma, gpu_memory(), true, false}, short_frames(kSlots));
  SubscriberOptions options = rig.reading(Delivery::lossless, 0);
  options.require_gpu_direct = true;
  options.publishers = 3;
  Subscriber subscriber = rig.client().subscriber(Rig::kStream, options);
  std::deque<Publisher> publishers;
  while (publishers.size() < 3)
    REQUIRE(publishers.emplace_back(publisher_with(rig, kSlots)).wait_for(1, kPatience));
  StandInFabric::change({.bar_bytes = 0, .multicast = false});
  const auto sending = std::async(std::launch::async, [&, worker = rig.worker()] {
    for (Publisher& publisher : publishers) rig.work.publish_all(publisher, *worker);
  });
  std::vector<Frame> held;
  Result<> last = subscriber.next(held, kSlots, kPatience);
  while (last) last = subscriber.next(held, kSlots, kPatience);
  check_contains(last.message(), "GPUDirect is required, but its pool has grown");
  sending.wait();
}

class ScarceMemory final : public engine::HostDevice {
 public:
  engine::Buffer allocate(std::size_t bytes) override {
    if (exhausted) throw Error(ErrorCode::exhausted, "out of memory");
    return HostDevice::allocate(bytes);
  }

  std::atomic<bool> exhausted = false;
};

TEST_CASE("on shared sockets, a pool that cannot grow fails its connections and gives no wrong frame",
          "[sdk][pool]") {
  constexpr std::size_t kMany = 12;
  const Rig rig({Transport::udp, "host"}, short_frames(kSlots));
  const FewDescriptors few(1024, 512);
  auto memory = std::make_shared<ScarceMemory>();
  std::deque<Publisher> publishers;
  while (publishers.size() < kMany) publishers.push_back(publisher_with(rig, 2));
  Subscriber subscriber = pipeline::Runtime::make_client(rig.control, {}, [&](Memory) {
                            return memory;
                          }).subscriber(Rig::kStream, rig.reading(Delivery::lossless, 0));
  memory->exhausted = true;
  const auto sending = std::async(std::launch::async, [&, worker = rig.worker()] {
    for (Publisher& publisher : publishers) rig.work.publish_all(publisher, *worker);
  });
  const auto worker = rig.worker();
  std::vector<Frame> held;
  Result<> last = subscriber.next(held, kSlots, kPatience);
  while (last) last = subscriber.next(held, kSlots, kPatience);
  check_contains(last.message(), "out of memory");
  CHECK(held.size() >= kBudget);
  sending.wait();
  for (const Frame& frame : held) rig.work.check(frame, *worker, frame.sequence());
  CHECK(worker->failures() == 0);
}

}  // namespace
}  // namespace framecast::test
