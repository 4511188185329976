#include "pipeline/synchronize/matcher.hpp"

#include <random>

#include "support/catch.hpp"

namespace framecast::test {
namespace {

using namespace std::chrono_literals;
using pipeline::Matcher;
using Tuples = std::vector<std::vector<std::int64_t>>;

/// Carries out a matcher's decisions. Capture times are in milliseconds.
struct Matching {
  Matching(std::size_t inputs, Duration within)
      : matcher(inputs, within, 1s), waiting(inputs), unmatched(inputs) {}

  void add(std::size_t input, std::int64_t time, std::size_t room = 100, bool hurried = false) {
    matcher.add(input, std::chrono::milliseconds(time), room, hurried);
    waiting[input].push_back(time);
  }

  Matcher::Decision settle(Duration later = {}) {
    for (now += later;;) {
      const Matcher::Decision decision = matcher.decide(now);
      if (decision.kind == Matcher::Decision::Kind::drop) {
        waiting[decision.input].pop_front();
        ++unmatched[decision.input];
      } else if (decision.kind == Matcher::Decision::Kind::match) {
        tuples.emplace_back();
        for (std::deque<std::int64_t>& times : waiting) {
          tuples.back().push_back(times.front());
          times.pop_front();
        }
      } else {
        return decision;
      }
    }
  }

  Matcher matcher;
  std::vector<std::deque<std::int64_t>> waiting;
  std::vector<std::size_t> unmatched;
  Tuples tuples;
  Time now{1h};
};

TEST_CASE("each frame of the slowest stream is matched with the nearest of a faster one", "[synchronize]") {
  for (std::uint64_t seed = 1; seed <= 200; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    const auto draw = [&](std::uint64_t limit) { return static_cast<std::int64_t>(random() % limit); };
    const std::int64_t period = 5 + 2 * draw(10);  // Odd, so that no two are equally near.
    const std::int64_t within = draw(30);
    std::array<std::vector<std::int64_t>, 2> times;
    for (std::int64_t time = draw(20); time < 3000; time += period) times[0].push_back(time);
    for (std::int64_t time = 50; time < 2900; time += 100 + draw(50)) times[1].push_back(time);
    Tuples expected;
    for (const std::int64_t slow : times[1]) {
      const std::int64_t nearest =
          std::ranges::min(times[0], {}, [&](std::int64_t fast) { return std::abs(fast - slow); });
      if (std::abs(nearest - slow) <= within) expected.push_back({nearest, slow});
    }

    Matching matching(2, std::chrono::milliseconds(within));
    for (std::array<std::size_t, 2> next{}; next[0] < times[0].size() || next[1] < times[1].size();
         matching.settle()) {
      const std::size_t input = random() % 6 == 0 ? 1 : 0;
      if (next.at(input) < times.at(input).size())
        matching.add(input, times.at(input)[next.at(input)++], 1000);
    }
    matching.matcher.on_over(0);
    matching.matcher.on_over(1);
    REQUIRE(matching.settle().kind == Matcher::Decision::Kind::end);
    REQUIRE(matching.tuples == expected);
    REQUIRE(matching.unmatched ==
            std::vector{times[0].size() - expected.size(), times[1].size() - expected.size()});
  }
}

TEST_CASE("streams in step are matched with no wait for a later frame", "[synchronize]") {
  Matching matching(3, 5ms);
  for (std::int64_t time = 0; time < 500; time += 100) {
    for (std::size_t input = 0; input < 3; ++input)
      matching.add(input, time + static_cast<std::int64_t>(input));
    matching.settle();
    if (time == 0) matching.settle(Matcher::kBrief);  // Their pace is not known yet.
    CHECK(std::ssize(matching.tuples) == time / 100 + 1);
  }
}

TEST_CASE("a silent stream holds another up only for the patience, and a live one not at all",
          "[synchronize]") {
  const bool live = GENERATE(false, true);
  Matching matching(2, 1ms);
  for (const std::int64_t time : {0, 10, 20}) matching.add(0, time, 3, live);
  matching.settle();
  matching.settle(999ms);
  CHECK(matching.unmatched[0] == (live ? 1 : 0));
  matching.settle(1ms);
  matching.add(0, 30, 3, live);
  matching.settle();
  CHECK(matching.unmatched[0] == 2);
  matching.add(1, 30);
  matching.settle();
  CHECK(matching.tuples == Tuples{{30, 30}});
}

TEST_CASE("frames that a slow stream's pace rules out are soon given up for room", "[synchronize]") {
  Matching matching(2, 1ms);
  for (const std::int64_t time : {0, 100}) {
    matching.add(0, time, 2);
    matching.add(1, time);
  }
  matching.add(0, 110, 2);
  matching.add(0, 120, 2);
  matching.settle();
  CHECK(matching.unmatched[0] == 0);
  matching.settle(Matcher::kBrief);
  CHECK(matching.unmatched[0] == 1);
}

TEST_CASE("streams whose clocks start again go on being matched", "[synchronize]") {
  Matching matching(2, 1ms);
  for (const std::int64_t time : {900, 0, 100}) matching.add(0, time);
  for (const std::int64_t time : {900, 950, 0, 100}) matching.add(1, time);
  matching.settle();
  CHECK(matching.tuples == Tuples{{900, 900}, {0, 0}, {100, 100}});
}

TEST_CASE("capture times at the ends of their range do not match", "[synchronize]") {
  Matcher matcher(2, 1s, 1s);
  matcher.add(0, Matcher::Stamp::max(), 4, false);
  matcher.add(1, Matcher::Stamp::min(), 4, false);
  const Matcher::Decision decision = matcher.decide(Time());
  CHECK(decision.kind == Matcher::Decision::Kind::drop);
  CHECK(decision.input == 1);
}

}  // namespace
}  // namespace framecast::test
