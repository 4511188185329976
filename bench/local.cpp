// The local transport's hand-off between two processes, by frame size.
//
//   framecast-bench-local [host|cuda]
//
// The clock runs from the call to `publish` until `next` returns in the other process. Frames go one at a
// time, and sizes take turns. Each slot is filled with random bytes once and checked once, before the clock
// starts. On a GPU, both ends order every frame on a CUDA stream. The floor is a bare flag in shared memory.
#include <sys/mman.h>

#include <atomic>
#include <thread>

#include "cli/children.hpp"
#include "control/control.hpp"
#include "engine/net/interface.hpp"
#include "framecast/framecast.hpp"
#include "median.hpp"
#include "support/worker.hpp"

namespace framecast::bench {
namespace {

using namespace std::chrono_literals;

constexpr std::array<std::size_t, 6> kSizes{8, 4096, 256U << 10U, 1U << 20U, 8U << 20U, 64U << 20U};
constexpr std::size_t kSlots = 4;
constexpr std::size_t kRounds = 50;
constexpr std::size_t kFramesPerRound = 200;
constexpr Timeout kPatience = 60s;

struct Shared {
  alignas(64) std::atomic<std::uint64_t> acknowledged;
  alignas(64) std::atomic<std::int64_t> flag;
};

std::int64_t now_ns() {
  return Clock::now().time_since_epoch().count();
}

std::string stream_for(std::size_t bytes) {
  return fmt::format("bench/{}", bytes);
}

template <class Ready>
void spin_until(Ready ready) {
  const Time limit = Clock::now() + kPatience;
  for (unsigned spins = 1; !ready(); ++spins) {
    if (spins % 256 != 0) continue;
    if (Clock::now() > limit) engine::fail(ErrorCode::system, "the other process does not answer");
    std::this_thread::yield();
  }
}

void send(Shared& shared, const std::string& memory) {
  const std::vector<std::byte> reference = test::random_bytes(kSizes.back() + kSlots);
  const auto worker = test::make_worker(memory, reference);
  const Client client = Client::connect({.control = control::kEmbedded});
  std::uint64_t sent = 0;
  const auto await_answer = [&] {
    spin_until([&, wanted = ++sent] { return shared.acknowledged == wanted; });
  };
  std::vector<Publisher> publishers;
  for (const std::size_t bytes : kSizes) {
    Publisher& publisher =
        publishers.emplace_back(client.publisher(stream_for(bytes), {.frame_bytes = bytes,
                                                                     .memory = test::memory_of(memory),
                                                                     .slots = kSlots,
                                                                     .transport = Transport::local}));
    std::ignore = *publisher.wait_for_subscribers(1, kPatience);
    std::vector<Slot> slots;
    std::ignore = *publisher.acquire(slots, kSlots, kPatience, worker->stream());
    for (Slot& slot : slots) {
      worker->write(slot.data(), slot.index(), bytes);
      const FrameOptions options{.index = slot.index()};
      publisher.publish(std::move(slot), options);
      await_answer();
    }
  }
  for (std::size_t round = 0; round < kRounds; ++round) {
    for (Publisher& publisher : publishers) {
      for (std::size_t frame = 0; frame < kFramesPerRound; ++frame) {
        Slot slot = *publisher.acquire(kPatience, worker->stream());
        publisher.publish(std::move(slot), {.capture_time = std::chrono::nanoseconds(now_ns())});
        await_answer();
      }
    }
    for (std::size_t frame = 0; frame < kFramesPerRound; ++frame) {
      shared.flag = now_ns();
      await_answer();
    }
  }
}

void report(const std::string& memory, std::vector<std::vector<double>> samples,
            const std::vector<double>& floor) {
  fmt::print("memory      bytes  median (us)  99% (us)  of 8 B\n");
  std::vector<double> medians;
  for (std::size_t size = 0; size < kSizes.size(); ++size) {
    std::ranges::sort(samples[size]);
    medians.push_back(median(samples[size]));
    fmt::print("{:6} {:10} {:12.2f} {:9.2f} {:6.0f}%\n", memory, kSizes.at(size), medians.back(),
               samples[size][samples[size].size() * 99 / 100], 100 * medians.back() / medians.front());
  }
  fmt::print("slowest size over fastest: {:.0f}%; a bare flag takes {:.2f} us\n",
             100 * std::ranges::max(medians) / std::ranges::min(medians), median(floor));
}

void receive(Shared& shared, const std::string& memory) {
  const std::vector<std::byte> reference = test::random_bytes(kSizes.back() + kSlots);
  const auto worker = test::make_worker(memory, reference);
  const Client client = Client::connect({.control = control::kEmbedded});
  std::vector<Subscriber> subscribers;
  for (const std::size_t bytes : kSizes) {
    Subscriber& subscriber = subscribers.emplace_back(
        client.subscriber(stream_for(bytes), {.memory = test::memory_of(memory), .slots = kSlots}));
    for (std::size_t slot = 0; slot < kSlots; ++slot, ++shared.acknowledged) {
      const Frame frame = *subscriber.next(kPatience, worker->stream());
      worker->check(frame.data(), frame.index(), bytes);
      if (worker->failures() != 0 || frame.copied())
        engine::fail(ErrorCode::system, "a frame was wrong, or a copy");
    }
  }
  std::vector<std::vector<double>> samples(kSizes.size());
  std::vector<double> floor;
  const auto microseconds_since = [](std::int64_t stamp) {
    return 1e-3 * static_cast<double>(now_ns() - stamp);
  };
  std::int64_t flag = 0;
  for (std::size_t round = 0; round < kRounds; ++round) {
    for (std::size_t size = 0; size < kSizes.size(); ++size) {
      for (std::size_t count = 0; count < kFramesPerRound; ++count, ++shared.acknowledged) {
        const Frame frame = *subscribers[size].next(kPatience, worker->stream());
        samples[size].push_back(microseconds_since(frame.capture_time().count()));
      }
    }
    for (std::size_t count = 0; count < kFramesPerRound; ++count, ++shared.acknowledged) {
      spin_until([&] { return shared.flag != flag; });
      floor.push_back(microseconds_since(flag = shared.flag));
    }
  }
  report(memory, std::move(samples), floor);
}

}  // namespace
}  // namespace framecast::bench

int main(int argc, char** argv) try {
  using namespace framecast;
  const std::string memory = argc > 1 ? argv[1] : "host";
  engine::enter_private_network();
  void* page =
      mmap(nullptr, sizeof(bench::Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  bench::Shared& shared = *new (page) bench::Shared();
  cli::Children children;
  children.start([&] { bench::send(shared, memory); });
  children.start([&] { bench::receive(shared, memory); });
  return children.wait() ? 0 : 1;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
