#include "sim/simulator.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using namespace std::chrono_literals;

constexpr mcast::Layout kTreeLayout{.frame_bytes = 16'000, .control_bytes = 0, .fragment_bytes = 4000};
constexpr std::uint32_t kTreePacketsPerFrame = 4;
constexpr SimSubscriber kMember{.slots = 32};

Scenario tree_of(std::size_t subscribers, std::uint64_t frames, const SimSubscriber& plan = kMember) {
  return {.layout = kTreeLayout,
          .frames = frames,
          .varying_sizes = false,
          .slots = 32,
          .subscribers = std::vector(subscribers, plan),
          .reliable = true,
          .tree = true,
          .send_time = 100us};
}

double copies(std::uint64_t bytes, const SimResult& result) {
  return static_cast<double>(bytes) / static_cast<double>(result.payload_bytes);
}

// Of those that pass packets on to other hosts, in a run with no trouble.
std::size_t a_forwarder_of(Scenario scenario) {
  scenario.frames = 20;
  const SimResult calm = simulate(scenario);
  const auto found = std::ranges::max_element(calm.subscribers, {}, &SimResult::Subscriber::forwarded_bytes);
  REQUIRE(copies(found->forwarded_bytes, calm) > 0.9);
  return static_cast<std::size_t>(found - calm.subscribers.begin());
}

void check_others_have_all(const Scenario& scenario, const SimResult& result, std::size_t but) {
  for (std::size_t number = 0; number < result.subscribers.size(); ++number) {
    if (number == but) continue;
    CAPTURE(number);
    CHECK(result.subscribers[number].delivered == scenario.frames);
    CHECK(result.subscribers[number].longest_latency < 1s);
  }
}

TEST_CASE("with no multicast, no host sends a frame more than twice", "[sim][tree]") {
  Scenario scenario = tree_of(GENERATE(2U, 8U, 64U), 300);
  scenario.layout = {.frame_bytes = 64'000, .control_bytes = 0, .fragment_bytes = 16'000};
  scenario.stripes = GENERATE(0U, 2U);
  scenario.frame_interval = 5ms;
  const SimResult result = simulate(scenario);
  CAPTURE(scenario.subscribers.size(), scenario.stripes);
  CHECK(result.overhead() < (scenario.subscribers.size() > 8 ? 2.2 : 1.25));
  for (const SimResult::Subscriber& got : result.subscribers) {
    CHECK(got.delivered == 300);
    CHECK(copies(got.forwarded_bytes, result) < (scenario.subscribers.size() > 8 ? 2.2 : 1.1));
  }
}

TEST_CASE("eight subscribers get most of a link's rate, and the tree leaves a saturated link alone",
          "[sim][tree]") {
  const Scenario scenario = tree_of(8, 10'000);
  const SimResult result = simulate(scenario);
  CHECK(result.last_published < 10'500 * kTreePacketsPerFrame * scenario.send_time);
  CHECK(std::ranges::all_of(result.subscribers, &SimResult::Subscriber::in_tree));
}

TEST_CASE("a forwarder passes packets on before it has their frame", "[sim][tree]") {
  Scenario scenario = tree_of(8, 5);
  scenario.layout.frame_bytes = 400'000;
  scenario.frame_interval = 100ms;
  const SimResult result = simulate(scenario);
  for (const SimResult::Subscriber& got : result.subscribers)
    CHECK(got.longest_latency < 3 * 100 * scenario.send_time);
}

TEST_CASE("a host with several subscribers receives once", "[sim][tree]") {
  Scenario scenario = tree_of(12, 400);
  for (std::size_t number = 0; number < 12; ++number)
    scenario.subscribers[number].host = static_cast<std::uint16_t>(1 + number % 3);
  const SimResult result = simulate(scenario);
  for (std::size_t host = 0; host < 3; ++host) {
    std::uint64_t bytes = 0;
    for (std::size_t number = host; number < 12; number += 3)
      bytes += result.subscribers[number].from_other_hosts;
    CHECK(copies(bytes, result) < 1.1);
  }
}

TEST_CASE("a forwarder's trouble costs those below it no frame, and under a second", "[sim][tree]") {
  enum class Trouble : std::uint8_t {
    death,
    pause,
    partition,
    holding,
    slow_program,
    slow_sending,
    slow_receiving
  };
  const Trouble trouble = GENERATE(Trouble::death, Trouble::pause, Trouble::partition, Trouble::holding,
                                   Trouble::slow_program, Trouble::slow_sending, Trouble::slow_receiving);
  const auto [subscribers, stripes] = GENERATE(table<unsigned, unsigned>({{4, 0}, {4, 2}, {18, 0}}));
  Scenario scenario = tree_of(subscribers, 200, {.slots = 16});
  scenario.live = GENERATE(false, true);
  scenario.stripes = stripes;
  scenario.slots = 512;
  scenario.frame_interval = 10ms;
  const std::size_t forwarder = a_forwarder_of(scenario);
  SimSubscriber& plan = scenario.subscribers[forwarder];
  switch (trouble) {
    case Trouble::death: plan.outages = {{Outage::Kind::crash, 500ms, 100ms}}; break;
    case Trouble::pause: plan.outages = {{Outage::Kind::pause, 500ms, 2s}}; break;
    case Trouble::partition: plan.outages = {{Outage::Kind::partition, 500ms, 1s}}; break;
    case Trouble::holding: plan.longest_hold = 10s; break;
    case Trouble::slow_program: plan.busy_for = 50ms; break;
    case Trouble::slow_sending: plan.send_time = 10ms; break;
    case Trouble::slow_receiving: plan.link = {.packet_time = 10ms, .queue = 8}; break;
  }
  CAPTURE(static_cast<int>(trouble), scenario.subscribers.size(), scenario.live, scenario.stripes, forwarder);
  const SimResult result = simulate(scenario);
  check_others_have_all(scenario, result, forwarder);
  if (!scenario.live && trouble != Trouble::death) CHECK(result.subscribers[forwarder].delivered == 200);
}

TEST_CASE("a lossy subscriber is never above a lossless one, and one may decline to forward", "[sim][tree]") {
  Scenario scenario = tree_of(GENERATE(9U, 30U), 200);
  scenario.live = GENERATE(false, true);
  scenario.frame_interval = 2ms;
  for (std::size_t number = 0; number < scenario.subscribers.size(); ++number) {
    SimSubscriber& plan = scenario.subscribers[number];
    plan.delivery = std::array{Delivery::latest, Delivery::best_effort, Delivery::lossless}[number % 3];
    plan.forwards = number % 4 != 1;
    plan.host = static_cast<std::uint16_t>(number < 6 ? 1 + number / 3 : 0);
  }
  const SimResult result = simulate(scenario);
  CHECK(result.overhead() < 2.2);
  for (std::size_t number = 0; number < scenario.subscribers.size(); ++number) {
    const SimResult::Subscriber& got = result.subscribers[number];
    CAPTURE(number);
    CHECK(got.delivered == 200);
    if (scenario.subscribers[number].delivery == Delivery::lossless) CHECK_FALSE(got.fed_by_lossy);
    if (!scenario.subscribers[number].forwards) CHECK(got.forwarded_bytes == 0);
  }
}

TEST_CASE("subscribers that cannot reach each other are sent their own copies, with hardly a pause",
          "[sim][tree]") {
  Scenario scenario = tree_of(8, 2000, {.slots = 32, .hidden = true});
  scenario.frame_interval = 10ms;
  const SimResult result = simulate(scenario);
  for (const SimResult::Subscriber& got : result.subscribers) {
    CHECK(got.delivered == 2000);
    CHECK(got.longest_latency < 100ms);
  }
}

TEST_CASE("a guest that was alone loses no frame as it moves to the tree", "[sim][tree]") {
  Scenario scenario = tree_of(2, 300);
  scenario.live = true;
  scenario.slots = 64;
  scenario.frame_interval = 1ms;
  scenario.latency = GENERATE(as<Duration>(), 20us, 2ms);
  scenario.subscribers[1].joins_at = 100ms;
  // One that comes and goes before the guest has moved.
  if (GENERATE(false, true)) scenario.subscribers.push_back({.joins_at = 20ms, .leaves_after = 0});
  const SimResult result = simulate(scenario);
  CHECK(result.subscribers[0].in_tree);
  CHECK(result.subscribers[0].delivered == 300);
}

TEST_CASE("a source that is faster than the links gives each lossy subscriber most of a link's rate",
          "[sim][tree]") {
  const Delivery delivery = GENERATE(Delivery::lossless, Delivery::best_effort, Delivery::latest);
  Scenario scenario = tree_of(8, 10'000, {.slots = 32, .delivery = delivery});
  scenario.live = true;
  scenario.frame_interval = scenario.send_time;
  const SimResult result = simulate(scenario);
  CAPTURE(to_string(delivery));
  for (const SimResult::Subscriber& got : result.subscribers) {
    CHECK(got.in_tree);
    CHECK(got.delivered > 8000 / kTreePacketsPerFrame);
  }
}

TEST_CASE("damage to the tree's packets, even its last, costs a lossless subscriber no frame",
          "[sim][tree]") {
  Scenario scenario = tree_of(6, 100);
  scenario.seed = GENERATE(range(1U, 6U));
  scenario.loss = 0.1;
  scenario.frame_interval = 2ms;
  for (const SimResult::Subscriber& got : simulate(scenario).subscribers) CHECK(got.delivered == 100);
}

TEST_CASE("a viewer whose link is too slow leaves the tree, and gets fresh frames", "[sim][tree]") {
  Scenario scenario = tree_of(3, 1000);
  scenario.frame_interval = 5ms;
  scenario.subscribers[2].delivery = Delivery::latest;
  scenario.subscribers[2].link = {.packet_time = 10ms, .queue = 8};
  const SimResult result = simulate(scenario);
  CHECK_FALSE(result.subscribers[2].in_tree);
  CHECK(result.subscribers[2].end == 1000);
  check_others_have_all(scenario, result, 2);
}

TEST_CASE("1,024 subscribers, of which many die, lose no frame by each other", "[sim][tree]") {
  Scenario scenario = tree_of(1024, 40, {.slots = 8, .ring_entries = 32});
  scenario.layout = {.frame_bytes = 2000, .control_bytes = 0, .fragment_bytes = 1000};
  scenario.slots = 8;
  scenario.frame_interval = 20ms;
  scenario.markers = false;
  // The first are near the top.
  for (std::size_t number = 1; number < 1024; number = number * 5 / 4 + 1)
    scenario.subscribers[number].outages = {{Outage::Kind::crash, 200ms + number % 23 * 20ms, 50ms}};
  const SimResult result = simulate(scenario);
  for (std::size_t number = 0; number < 1024; ++number) {
    const SimResult::Subscriber& got = result.subscribers[number];
    if (!scenario.subscribers[number].outages.empty()) continue;
    CAPTURE(number);
    REQUIRE(got.delivered == 40);
    REQUIRE(got.longest_latency < 1s);
    REQUIRE(copies(got.forwarded_bytes, result) < 2.5);  // A header is a tenth of these packets.
  }
  CHECK(result.sender.repair_fragments < 1024);
}

}  // namespace
}  // namespace framecast::test
