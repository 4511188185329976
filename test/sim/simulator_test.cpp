#include "sim/simulator.hpp"

#include "engine/host.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using namespace std::chrono_literals;
using Cause = mcast::Session::Cause;

constexpr mcast::Layout kRealistic{.frame_bytes = 100'000, .control_bytes = 0, .fragment_bytes = 4032};

double overhead(const SimResult& result) {
  return static_cast<double>(result.sender.sent_bytes) / static_cast<double>(result.payload_bytes);
}

// FRAMECAST_SEEDS=N runs the first N; FRAMECAST_SEED=N runs that one alone.
TEST_CASE("every subscriber gets what its delivery promises, under any mix of faults", "[sim]") {
  const std::uint64_t only = std::stoull(engine::environment("FRAMECAST_SEED", "0"));
  const std::uint64_t last = only != 0 ? only : std::stoull(engine::environment("FRAMECAST_SEEDS", "300"));
  for (std::uint64_t seed = std::max<std::uint64_t>(only, 1); seed <= last; ++seed) {
    CAPTURE(seed);
    const Scenario scenario = Scenario::random(seed);
    const SimResult result = simulate(scenario);
    REQUIRE(result.departures.empty());
    REQUIRE(result.sender.rejected == 0);
    for (std::size_t i = 0; i < result.subscribers.size(); ++i) {
      const SimResult::Subscriber& got = result.subscribers[i];
      const SimSubscriber& plan = scenario.subscribers[i];
      CAPTURE(i, got.why);
      // Here workers hear the group, as on a fabric with no send-only joins, and must turn its packets down.
      if (plan.delivery != Delivery::worker) REQUIRE(got.counters.rejected == 0);
      if (plan.joins_at == Duration()) REQUIRE(got.first == 0);
      if (got.delivered >= plan.leaves_after) continue;
      REQUIRE(got.cause == Cause::finished);
      if (plan.delivery == Delivery::lossless) REQUIRE(got.first + got.delivered == scenario.frames);
    }
    if (!result.groups.empty()) {
      const GroupAccount& group = result.groups.front();
      REQUIRE(group.delivered <= result.done);
      const bool stayed = std::ranges::any_of(scenario.subscribers, [](const SimSubscriber& plan) {
        return plan.delivery == Delivery::worker && plan.joins_at == Duration() &&
               plan.leaves_after == UINT64_MAX;
      });
      if (!stayed) continue;
      REQUIRE(group.delivered == result.done);
      REQUIRE(group.published == scenario.frames);
      for (const Missed& missed : group.missed) REQUIRE(missed.cause == Missed::Cause::attempts);
    }
  }
}

TEST_CASE("a seed gives the same run every time", "[sim]") {
  Scenario scenario{.seed = 5, .loss = 0.1, .jitter = 200us};
  const SimResult first = simulate(scenario);
  CHECK(simulate(scenario).elapsed == first.elapsed);
  CHECK(simulate(scenario).sender.sent_bytes == first.sender.sent_bytes);
  scenario.seed = 6;
  CHECK(simulate(scenario).elapsed != first.elapsed);
}

TEST_CASE("with no loss, a frame is sent once for any number of subscribers, and no ring overruns", "[sim]") {
  const SimResult result = simulate({.layout = kRealistic,
                                     .varying_sizes = false,
                                     .subscribers = std::vector<SimSubscriber>(32, {.ring_entries = 8})});
  CHECK(result.sender.fragments == 50 * 25);
  CHECK(result.sender.repair_fragments == 0);
  CHECK(overhead(result) < 1.03);
  for (const SimResult::Subscriber& got : result.subscribers) CHECK(got.ring_overruns == 0);
}

TEST_CASE("loss costs only the fragments that were lost", "[sim]") {
  const bool reads = GENERATE(false, true);
  const SimResult result = simulate({.layout = kRealistic,
                                     .frames = 200,
                                     .varying_sizes = false,
                                     .subscribers = {{.reads = reads}, {.reads = reads}},
                                     .loss = 0.01});
  CHECK(overhead(result) < 1.06);
  for (const SimResult::Subscriber& got : result.subscribers) {
    CHECK(got.counters.repaired_fragments > 20);
    CHECK(got.counters.repaired_fragments + got.counters.multicast_fragments == 200 * 25);
  }
}

TEST_CASE("a lost tail is repaired within 10 ms, though nothing follows it", "[sim]") {
  const bool reads = GENERATE(false, true);
  const SimResult result = simulate({.layout = kRealistic,
                                     .frames = 2,
                                     .varying_sizes = false,
                                     .frame_interval = 1s,
                                     .subscribers = {{.reads = reads}},
                                     .drop_once = mcast::Position{0, 24 * 4032}});
  CHECK(result.subscribers[0].counters.repaired_fragments == 1);
  CHECK(result.subscribers[0].longest_latency < 10ms);
}

TEST_CASE("a subscriber that stalls is dropped, both sides are told, and the rest go on", "[sim]") {
  const bool reads = GENERATE(false, true);
  const SimResult result = simulate({.subscribers = {{.reads = reads, .stalls_after = 5}, {}}, .loss = 0.05});
  CHECK(result.subscribers[0].cause == Cause::failed);
  check_contains(result.subscribers[0].why, "dropped this subscriber: \"it made no progress for 20 s\"");
  CHECK(result.subscribers[0].delivered == 5 + 4);
  CHECK(result.departures.size() == 1);
  CHECK(result.subscribers[1].delivered == 50);
  CHECK(result.elapsed > kSimStallLimit);
}

TEST_CASE("a stream that is saturated with small frames can still be joined", "[sim]") {
  const SimResult result =
      simulate({.layout = {.frame_bytes = 16, .control_bytes = 0, .fragment_bytes = 1024},
                .frames = 10'000,
                .slots = 2048,
                .subscribers = {{.slots = 2048, .ring_entries = 2048},
                                {.joins_at = 1ms, .slots = 2048, .ring_entries = 2048}}});
  CHECK(result.subscribers[1].delivered > 5000);
}

TEST_CASE("lossy subscribers that stall do not delay one frame", "[sim]") {
  const Delivery delivery = GENERATE(Delivery::best_effort, Delivery::latest);
  const bool beside_lossless = GENERATE(false, true);
  Scenario scenario{.frame_interval = 1ms,
                    .subscribers = std::vector<SimSubscriber>(8, {.stalls_after = 2, .delivery = delivery})};
  if (beside_lossless) scenario.subscribers.emplace_back();
  const SimResult stalled = simulate(scenario);
  CHECK(stalled.departures.empty());
  CHECK(stalled.last_published < 50ms);
}

TEST_CASE("lossy subscribers share the multicast, are repaired, and get the last frame", "[sim]") {
  const Delivery delivery = GENERATE(Delivery::best_effort, Delivery::latest);
  const SimResult result = simulate({.layout = kRealistic,
                                     .varying_sizes = false,
                                     .slots = 16,
                                     .frame_interval = 10ms,
                                     .subscribers = std::vector<SimSubscriber>(4, {.delivery = delivery}),
                                     .loss = 0.01});
  CHECK(overhead(result) < 1.1);
  for (const SimResult::Subscriber& got : result.subscribers) {
    CHECK(got.counters.repaired_fragments > 0);
    CHECK(got.delivered >= 49);
    CHECK(got.end == 50);
  }
}

TEST_CASE("a slow subscriber that keeps moving is never dropped", "[sim]") {
  const SimResult result = simulate({.subscribers = {{.slots = 1, .longest_hold = kSimStallLimit / 2}}});
  CHECK(result.subscribers[0].delivered == 50);
  CHECK(result.elapsed > 5 * kSimStallLimit);
}

}  // namespace
}  // namespace framecast::test
