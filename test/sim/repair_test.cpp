// What repair costs, and whom it slows.
#include <fmt/core.h>

#include "sim/simulator.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

constexpr mcast::Layout kJumbo{.frame_bytes = 100'000, .control_bytes = 0, .fragment_bytes = 3968};
constexpr mcast::Layout kEthernet{.frame_bytes = 100'000, .control_bytes = 0, .fragment_bytes = 1376};

using namespace std::chrono_literals;

Scenario steady(mcast::Layout layout, std::uint64_t frames, std::vector<SimSubscriber> subscribers) {
  return {.layout = layout,
          .frames = frames,
          .varying_sizes = false,
          .slots = 16,
          .subscribers = std::move(subscribers)};
}

TEST_CASE("1,024 subscribers cost little more than one", "[sim][scale]") {
  const auto [loss, bound] = GENERATE(std::pair(0.0, 1.1), std::pair(0.0001, 1.25));
  const bool reads = GENERATE(false, true);
  Scenario scenario = steady(kJumbo, 60, std::vector<SimSubscriber>(1024, {.slots = 2, .reads = reads}));
  scenario.loss = loss;
  scenario.markers = false;
  const SimResult result = simulate(scenario);
  fmt::print("loss {}, READs {}: {:.3f}x the payload\n", loss, reads, result.overhead());
  CHECK(result.overhead() <= bound);
  CHECK((result.sender.repair_fragments > 100) == (loss > 0));
  for (const SimResult::Subscriber& got : result.subscribers) REQUIRE(got.delivered == 60);
}

TEST_CASE("a loss that all share is sent again once, by multicast", "[sim]") {
  const bool reads = GENERATE(false, true);
  Scenario scenario = steady(kJumbo, 4, std::vector<SimSubscriber>(16, {.reads = reads}));
  scenario.drop_once = {1, 3 * kJumbo.fragment_bytes};
  SimResult result = simulate(scenario);
  CHECK(result.sender.repair_fragments == 1);
  CHECK(result.sender.shared_repair_fragments == 1);

  scenario.frames = 200;
  scenario.shared_loss = 0.05;
  result = simulate(scenario);
  CHECK(result.overhead() < 1.1);
}

TEST_CASE("a private loss costs only its fragments, and nobody else hears them", "[sim]") {
  const bool reads = GENERATE(false, true);
  const SimResult result =
      simulate(steady(kJumbo, 200, {{.reads = reads, .link = {0.05}}, {.reads = reads}}));
  CHECK(result.overhead() < 1.1);
  CHECK(result.sender.shared_repair_fragments == 0);
  CHECK(result.subscribers[0].counters.repair_fragments > 200);
  CHECK(result.subscribers[1].counters.duplicates == 0);
}

TEST_CASE("a lost tail is repaired within 10 ms, though nothing follows it", "[sim]") {
  const bool reads = GENERATE(false, true);
  Scenario scenario = steady(kJumbo, 2, std::vector<SimSubscriber>(GENERATE(1U, 3U), {.reads = reads}));
  scenario.frame_interval = 1s;
  scenario.drop_once = {0, 24 * kJumbo.fragment_bytes};
  const SimResult result = simulate(scenario);
  CHECK(result.subscribers[0].counters.repair_fragments == 1);
  CHECK(result.subscribers[0].longest_latency < 10ms);
}

TEST_CASE("timers follow the round trip, so a long link is not repaired twice", "[sim]") {
  Scenario scenario = steady(kJumbo, 400, {{.slots = 16, .ring_entries = 256}});
  scenario.loss = 0.02;
  scenario.latency = 20ms;
  const SimResult result = simulate(scenario);
  CHECK(result.subscribers[0].counters.repair_fragments > 150);
  CHECK(result.subscribers[0].counters.duplicates < 25);
}

TEST_CASE("reordering is soon told from loss", "[sim]") {
  Scenario scenario = steady(kJumbo, 400, {{}});
  scenario.jitter = 500us;
  CHECK(simulate(scenario).overhead() < 1.06);
}

TEST_CASE("one reader of eight that loses 30% stays within its budget, and the rest keep their rate",
          "[sim]") {
  Scenario scenario =
      steady(kEthernet, 200, std::vector<SimSubscriber>(8, {.slots = 16, .ring_entries = 256}));
  scenario.subscribers[0].link.loss = 0.3;
  scenario.subscribers[0].delivery = GENERATE(Delivery::lossless, Delivery::best_effort);
  scenario.frame_interval = 10ms;
  const SimResult result = simulate(scenario);
  CHECK(result.sender.repair_fragments <= result.sender.fragments / 2);
  CHECK(result.last_published < 2100ms);
  for (const SimResult::Subscriber& got : std::span(result.subscribers).subspan(1)) {
    CHECK(got.delivered == 200);
    CHECK(got.counters.duplicates == 0);
  }
}

TEST_CASE("beyond its budget, a lossy reader goes without and a lossless one is dropped", "[sim]") {
  Scenario scenario = steady(kEthernet, 1000, {{.slots = 16, .link = {0.6}}, {}});
  scenario.frame_interval = 10ms;
  scenario.stall_limit = 2s;
  scenario.subscribers[0].delivery = GENERATE(Delivery::lossless, Delivery::best_effort);
  const SimResult result = simulate(scenario);
  CHECK(result.sender.repair_fragments <= result.sender.fragments / 2 + 512);
  CHECK(result.subscribers[1].delivered == 1000);
  if (scenario.subscribers[0].delivery == Delivery::lossless) {
    check_contains(result.subscribers[0].why, "more than the repair budget of 50%");
  } else {
    CHECK(result.last_published < 10'001ms);
  }
}

TEST_CASE("a slow link is kept busy, and not flooded, however short its queue", "[sim]") {
  const Duration packet_time = GENERATE(as<Duration>(), 12us, 120us, 1200us);  // 1 Gb/s to 10 Mb/s.
  const auto [queue, bound] = GENERATE(std::pair(200U, 1.134), std::pair(30U, 1.182), std::pair(4U, 1.418));
  const SimResult result = simulate(
      steady(kEthernet, 200, {{.slots = 16, .ring_entries = 2048, .link = {{}, packet_time, queue}}}));
  const double busy = to_seconds(result.sender.fragments * packet_time) / to_seconds(result.elapsed);
  CAPTURE(packet_time.count(), queue, busy, result.overhead());
  CHECK(result.subscribers[0].delivered == 200);
  const double headers = static_cast<double>(kEthernet.packet_bytes()) / kEthernet.fragment_bytes;
  CHECK(result.overhead() / headers < bound);
  CHECK(busy > (queue > 4 ? 0.9 : 0.5));
}

}  // namespace
}  // namespace framecast::test
