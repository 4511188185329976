#include "sim/simulator.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using namespace std::chrono_literals;

// Up to 92 of these frames fit a packet.
Scenario small_frames(std::size_t subscribers) {
  return {.layout = {.frame_bytes = 64, .control_bytes = 0, .fragment_bytes = 8864},
          .frames = 20'000,
          .varying_sizes = false,
          .slots = 1024,
          .subscribers = std::vector<SimSubscriber>(subscribers, {.slots = 1024}),
          .markers = false,
          .packs = true};
}

TEST_CASE("small frames that are waiting share a packet", "[sim][packing]") {
  Scenario scenario = small_frames(1);
  scenario.reliable = GENERATE(false, true);
  const SimResult result = simulate(scenario);
  CHECK(result.subscribers[0].delivered == 20'000);
  CHECK(result.subscribers[0].counters.fragments == 20'000);
  CHECK(result.packets < 20'000 / 70);
}

TEST_CASE("a lone frame waits for no other", "[sim][packing]") {
  Scenario scenario = small_frames(1);
  scenario.frames = 200;
  scenario.frame_interval = 300us;
  const SimResult packed = simulate(scenario);
  scenario.packs = false;
  CHECK(packed.packets == 200);
  CHECK(packed.subscribers[0].longest_latency == simulate(scenario).subscribers[0].longest_latency);
}

TEST_CASE("the frames of a lost packet are repaired together, within the budget", "[sim][packing]") {
  Scenario scenario = small_frames(GENERATE(1U, 4U));
  (GENERATE(false, true) ? scenario.shared_loss : scenario.loss) = 0.05;
  const SimResult result = simulate(scenario);
  CHECK(result.departures.empty());
  CHECK(result.sender.repair_fragments > 500);
  CHECK(result.packets < (result.sender.fragments + result.sender.repair_fragments) / 30);
  for (const SimResult::Subscriber& got : result.subscribers) CHECK(got.delivered == 20'000);
}

}  // namespace
}  // namespace framecast::test
