// The queues that take the place of locks, with a thread at each end.
#include <numeric>

#include "engine/paired_clock.hpp"
#include "pipeline/publish/burst_queue.hpp"
#include "pipeline/publish/slot_stock.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using pipeline::BurstQueue;
using pipeline::SlotStock;

TEST_CASE("a burst queue that is shut at any moment has exactly the frames that it accepted", "[burst]") {
  constexpr std::uint64_t kFrames = 20'000;
  BurstQueue queue(kFrames);
  std::uint64_t misnumbered = 0;
  std::jthread user([&] {
    for (std::uint64_t number = 0; number < kFrames;) {
      const auto fill = [&](BurstQueue::Entry& entry, std::size_t place, std::uint64_t sequence) {
        entry.info = {.index = number + place, .sequence = sequence};
      };
      std::uint64_t first = 0;
      if (!queue.push(2, fill, first)) {
        std::this_thread::yield();
        continue;
      }
      misnumbered += first != number ? 1 : 0;
      number += 2;
    }
  });
  std::uint64_t drained = 0;
  std::uint64_t misplaced = 0;
  const auto accept = [&](const BurstQueue::Entry& entry) {
    misplaced += entry.info.index != drained || entry.info.sequence != drained ? 1 : 0;
    ++drained;
  };
  for (const Time end = Clock::now() + std::chrono::minutes(2); drained < kFrames && Clock::now() < end;) {
    queue.open(drained);
    std::this_thread::yield();
    queue.drain(accept);
    queue.shut();
    queue.drain(accept);
  }
  queue.open(drained);
  user.join();
  CHECK(std::tuple(drained, misplaced, misnumbered) == std::tuple(kFrames, 0U, 0U));
}

TEST_CASE("a stock lends each slot once, and a batch whole or not at all", "[burst]") {
  SlotStock stock(64);
  mcast::SlotId next = 0;
  std::vector<mcast::SlotId> lent;
  const auto lend = [&](mcast::SlotId slot) { lent.push_back(slot); };
  stock.fill(10, [&] { return next < 5 ? std::optional(next++) : std::nullopt; });
  CHECK_FALSE(stock.lend_all(6, lend));
  CHECK(lent.empty());
  CHECK(stock.lend_all(2, lend));
  stock.fill(1000, [&] { return std::optional(next++); });
  CHECK(stock.lend_up_to(1000, lend) == 64);
  std::vector<mcast::SlotId> all(next);
  std::iota(all.begin(), all.end(), 0);
  std::ranges::sort(lent);
  CHECK(lent == all);
}

TEST_CASE("a step of the system clock does not move the paired steady one", "[burst]") {
  engine::PairedClock clock;
  for (const int hours : {100, 101, 50}) {
    const Time before = Clock::now();
    const Time told = clock.steady(std::chrono::hours(hours));
    CHECK((before <= told && told <= Clock::now()));
    CHECK(clock.steady(std::chrono::hours(hours) + Duration(70)) == told + Duration(70));
  }
}

}  // namespace
}  // namespace framecast::test
