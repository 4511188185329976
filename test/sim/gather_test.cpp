// A gather's aligner, on a simulated clock, against a table of what each source sent.
#include <map>
#include <random>
#include <set>

#include "framecast/core/error.hpp"
#include "pipeline/gather/aligner.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

constexpr Duration kGatherDeadline = std::chrono::seconds(1);
constexpr Duration kGatherTick = std::chrono::milliseconds(1);

/// Keeps blocks as tables of the indices that were placed in them.
class SimGather final : public pipeline::Aligner::Sink {
 public:
  using Cells = std::map<std::pair<std::size_t, std::size_t>, std::uint64_t>;  // By row and column.

  struct Closed {
    std::uint64_t index;
    std::size_t rows;
    Cells cells;
    Time at;
  };

  SimGather(std::size_t sources, std::size_t depth, std::uint64_t step, std::size_t blocks)
      : free(blocks),
        waiting_(sources),
        aligner_({std::vector<std::uint64_t>(sources), depth, step, kGatherDeadline}, *this) {}

  void send(std::size_t column, std::uint64_t index) { add(column, {index}); }
  void add(std::size_t column, const pipeline::Aligner::Arrival& frame) {
    waiting_[column].push_back(frame.index);
    aligner_.add(column, frame);
  }
  void restart_deadline() { aligner_.restart_deadline(); }
  void leave(std::size_t column) { aligner_.on_gone(column); }
  [[nodiscard]] std::size_t waiting(std::size_t column) const { return waiting_[column].size(); }

  void run_for(Duration time) {
    for (const Time end = now + time; now < end; now += kGatherTick) {
      aligner_.advance(now, true);
      if (!hoards) free += std::exchange(held, 0);
    }
  }
  void finish() {
    for (int tries = 0; !aligner_.finish(now); free += std::exchange(held, 0)) REQUIRE(++tries < 100'000);
  }

  /// Each as its index and column.
  [[nodiscard]] std::multiset<std::pair<std::uint64_t, std::size_t>> gathered() const {
    std::multiset<std::pair<std::uint64_t, std::size_t>> all;
    for (const Closed& block : closed) {
      for (const auto& [cell, index] : block.cells) all.emplace(index, cell.second);
    }
    return all;
  }

  Time now{std::chrono::hours(1)};
  std::size_t free;
  std::size_t held = 0;
  bool hoards = false;
  std::vector<Closed> closed;
  std::size_t discarded = 0;

 private:
  bool open() override {
    if (free == 0) return false;
    --free;
    open_.emplace_back();
    return true;
  }
  void place(std::size_t column, std::size_t block, std::size_t row) override {
    if (!open_.at(block).emplace(std::pair(row, column), waiting_[column].front()).second)
      FAIL("a cell was filled twice");
    waiting_[column].pop_front();
  }
  void discard(std::size_t column) override {
    waiting_[column].pop_front();
    ++discarded;
  }
  void close(std::uint64_t index, std::uint64_t step, std::size_t rows) override {
    for (const auto& [cell, placed] : open_.at(0)) {
      if (cell.first >= rows || placed != index + cell.first * step)
        FAIL("index " << placed << " is in row " << cell.first);
    }
    closed.push_back({index, rows, std::move(open_.front()), now});
    open_.pop_front();
    ++held;
  }

  std::vector<std::deque<std::uint64_t>> waiting_;
  std::deque<Cells> open_;
  pipeline::Aligner aligner_;
};

TEST_CASE("a gather's blocks hold all that was sent, whatever the order, the drops and the memory",
          "[sim][seeds][gather]") {
  for (std::uint64_t seed = 1; seed <= 200; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    const std::size_t sources = 1 + random() % 6;
    const std::size_t depth = 1 + random() % 7;
    const std::size_t slots = 2 + random() % 9;
    const std::uint64_t step = 1 + random() % 2 * (random() % 5000);
    const std::uint64_t first = random() % 2 * (random() >> 1U);
    const std::size_t rows = 2 + random() % 60;
    SimGather gather(sources, depth, random() % 2 * step, 1 + random() % 4);

    std::multiset<std::pair<std::uint64_t, std::size_t>> sent;
    std::vector<std::size_t> next(sources);
    for (int turn = 0; std::ranges::min(next) < rows; ++turn) {
      REQUIRE(turn < 100'000);
      const std::size_t column = random() % sources;
      for (std::size_t burst = random() % 12;
           burst > 0 && next[column] < rows && gather.waiting(column) < slots; --burst) {
        const std::size_t row = next[column]++;
        if (row < 2 || random() % 8 != 0)
          gather.send(column, sent.emplace(first + row * step, column)->first);
        if (next[column] == rows) gather.leave(column);
      }
      gather.hoards = random() % 3 == 0;
      gather.run_for(kGatherTick);
    }
    gather.finish();

    REQUIRE(gather.gathered() == sent);
    const std::size_t used = (sent.rbegin()->first - first) / step + 1;
    REQUIRE(gather.closed.size() == divide_up(used, depth));
    for (std::size_t block = 0; block < gather.closed.size(); ++block) {
      REQUIRE(gather.closed[block].index == first + block * depth * step);
      REQUIRE(gather.closed[block].rows == std::min(depth, used - block * depth));
    }
  }
}

// Each tick, these columns send the next index, less their lag.
void send_in_step(SimGather& gather, const std::map<std::size_t, std::uint64_t>& lags, std::uint64_t first,
                  std::uint64_t end) {
  for (std::uint64_t index = first; index < end; ++index) {
    for (const auto& [column, lag] : lags) gather.send(column, index - lag);
    gather.run_for(kGatherTick);
  }
}

TEST_CASE("the time that a program takes over a block does not count against a source", "[sim][gather]") {
  SimGather gather(2, 4, 1, 4);
  for (std::uint64_t index = 0; index < 8; ++index) gather.send(0, index);
  send_in_step(gather, {{1, 0}}, 0, 4);
  REQUIRE(gather.closed.size() == 1);
  gather.restart_deadline();
  gather.now += 3 * kGatherDeadline;
  send_in_step(gather, {{1, 0}}, 4, 8);
  CHECK(gather.gathered().size() == 16);
}

TEST_CASE("a source that falls silent costs the others one deadline, and is gathered when it is back",
          "[sim][gather]") {
  SimGather gather(3, 4, 0, 4);
  send_in_step(gather, {{0, 0}, {1, 0}, {2, 0}}, 0, 40);
  const Time silent_at = gather.now;
  send_in_step(gather, {{0, 0}, {1, 0}}, 40, 4000);
  REQUIRE(gather.closed.size() == 1000);
  CHECK(gather.closed[10].at - silent_at >= kGatherDeadline);
  CHECK(gather.closed[10].at - silent_at < kGatherDeadline + 10 * kGatherTick);
  CHECK(gather.closed.back().at == gather.now - kGatherTick);

  // It now runs five blocks behind, as over a longer link.
  send_in_step(gather, {{0, 0}, {1, 0}, {2, 20}}, 4000, 4400);
  CHECK(gather.closed.back().cells.size() == 12);
  CHECK(gather.discarded == 20);
}

TEST_CASE("a source that has left, or is never heard, holds a gather up no longer than that",
          "[sim][gather]") {
  SimGather gather(3, 2, 0, 4);
  send_in_step(gather, {{0, 0}, {1, 0}}, 100, 1400);
  CHECK(gather.closed.size() == 650);
  gather.leave(1);
  send_in_step(gather, {{0, 0}}, 1400, 1410);
  CHECK(gather.closed.size() == 655);
}

TEST_CASE("a live source cuts a gather's wait short", "[sim][gather]") {
  SimGather gather(2, 1, 1, 2);
  send_in_step(gather, {{0, 0}, {1, 0}}, 0, 5);
  send_in_step(gather, {{0, 0}}, 5, 20);
  CHECK(gather.closed.size() == 5);
  gather.add(0, {.index = 20, .urgent = true});
  gather.run_for(20 * kGatherTick);
  CHECK(gather.closed.size() == 21);
}

TEST_CASE("a slow stream's block is not given up before a source has filled it", "[sim][gather]") {
  SimGather gather(2, 4, 0, 2);
  for (std::uint64_t index = 0; index < 4; ++index) {
    gather.send(0, 10 * index);
    gather.run_for(kGatherDeadline / 2);
    gather.send(1, 10 * index);
    gather.run_for(2 * kGatherDeadline);
  }
  REQUIRE(gather.closed.size() == 1);
  CHECK(gather.closed[0].cells.size() == 8);
}

TEST_CASE("sources that all start again, or all leap, begin a new run with nothing lost", "[sim][gather]") {
  const std::uint64_t again = GENERATE(0U, 1'000'000'000U);
  SimGather gather(2, 4, 0, 4);
  send_in_step(gather, {{0, 0}, {1, 0}}, 100, 110);
  send_in_step(gather, {{0, 0}}, again, again + 3);
  send_in_step(gather, {{1, 0}}, again, again + 3);
  send_in_step(gather, {{0, 0}, {1, 0}}, again + 3, again + 8);
  REQUIRE(gather.closed.size() == 5);
  CHECK(gather.closed[2].rows == 2);
  CHECK(gather.closed[3].index == again);
  CHECK(gather.gathered().size() == 36);
}

TEST_CASE("one source that starts again, or leaps, is left out and holds nobody up", "[sim][gather]") {
  const std::uint64_t lag = GENERATE(std::uint64_t{5000}, std::uint64_t{0} - 1'000'000'000);
  SimGather gather(2, 4, 0, 4);
  send_in_step(gather, {{0, 0}, {1, 0}}, 5000, 5040);
  send_in_step(gather, {{0, 0}, {1, lag}}, 5040, 5080);
  CHECK(gather.closed.size() == 20);
  send_in_step(gather, {{0, 0}, {1, lag}}, 5080, 7000);
  CHECK(gather.closed.size() == 500);
  CHECK(gather.discarded == 1960);
  send_in_step(gather, {{0, 0}, {1, 0}}, 7000, 7008);
  CHECK(gather.closed.back().cells.size() == 8);
}

TEST_CASE("a pause does not let a source that has started again take the gather back", "[sim][gather]") {
  SimGather gather(2, 1, 0, 4);
  send_in_step(gather, {{0, 0}, {1, 0}}, 5000, 5010);
  send_in_step(gather, {{0, 0}, {1, 5010}}, 5010, 7000);
  gather.run_for(3 * kGatherDeadline);
  gather.send(1, 1990);
  gather.run_for(kGatherTick);
  send_in_step(gather, {{0, 0}}, 7000, 7001);
  CHECK(gather.closed.size() == 2001);
  CHECK(gather.closed.back().index == 7000);
}

TEST_CASE("publishers that start again within a block begin a new one", "[sim][gather]") {
  SimGather gather(2, 16, 0, 4);
  send_in_step(gather, {{0, 0}, {1, 0}}, 0, 10);
  for (const std::size_t column : {0U, 1U}) gather.add(column, {.index = 0, .restarted = true});
  send_in_step(gather, {{0, 0}, {1, 0}}, 1, 16);
  REQUIRE(gather.closed.size() == 2);
  CHECK(gather.closed[0].rows == 10);
  CHECK(gather.closed[1].cells.size() == 32);
}

TEST_CASE("frames that were missed at the start do not make the step longer", "[sim][gather]") {
  SimGather gather(1, 4, 0, 4);
  gather.send(0, 0);
  gather.add(0, {.index = 20, .missed = 1});
  gather.run_for(kGatherTick);
  gather.send(0, 30);
  gather.run_for(kGatherTick);
  REQUIRE(gather.closed.size() == 1);
  CHECK(gather.closed[0].cells.size() == 3);
}

TEST_CASE("an index between two rows is refused", "[sim][gather]") {
  SimGather gather(1, 4, 0, 4);
  gather.send(0, 0);
  gather.send(0, 10);
  gather.run_for(kGatherTick);
  gather.send(0, 15);
  check_contains(error_of([&] { gather.run_for(kGatherTick); }),
                 "index 15, but the rows go from 0 in steps of 10");
}

}  // namespace
}  // namespace framecast::test
