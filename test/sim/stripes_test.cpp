#include "sim/simulator.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using namespace std::chrono_literals;

constexpr mcast::Layout kStriped{.frame_bytes = 4 * 6 * 4096, .control_bytes = 16, .fragment_bytes = 4096};

TEST_CASE("in stripes, each byte is still sent once for any number of subscribers", "[sim][stripes]") {
  const SimResult result = simulate({.layout = kStriped,
                                     .varying_sizes = false,
                                     .subscribers = std::vector<SimSubscriber>(16, {.ring_entries = 8}),
                                     .stripes = 4});
  CHECK(result.sender.fragments == 50 * 24);
  CHECK(result.sender.repair_fragments == 0);
  CHECK(result.overhead() < 1.05);
  for (const SimResult::Subscriber& got : result.subscribers) {
    CHECK(got.delivered == 50);
    CHECK(got.counters.fragments == 50 * 24);
    CHECK(got.ring_overruns == 0);
  }
}

TEST_CASE("each subscriber gets only its own partition, and one that nobody wants is not sent",
          "[sim][stripes]") {
  const bool reliable = GENERATE(false, true);
  constexpr std::size_t kPart = 6 * 4096;
  const SimResult result = simulate({.layout = kStriped,
                                     .varying_sizes = false,
                                     .subscribers = {{.bytes = {{0, kPart}}}, {.bytes = {{2 * kPart + 1}}}},
                                     .reliable = reliable,
                                     .stripes = 4,
                                     .partitions = true});
  CHECK(result.sender.fragments == 50 * 18);
  CHECK(result.subscribers[0].counters.fragments == 50 * 6);
  CHECK(result.subscribers[1].counters.fragments == 50 * 12);
  for (const SimResult::Subscriber& got : result.subscribers) CHECK(got.delivered == 50);
}

// All the others have headers whose payloads wait for the one that has stopped.
TEST_CASE("of subscribers in stripes, only the one that stops is dropped", "[sim][stripes]") {
  const bool reliable = GENERATE(false, true);
  const bool paused = GENERATE(false, true);
  SimSubscriber culprit{.slots = 16};
  if (paused) culprit.outages = {{Outage::Kind::pause, 3ms, 30s}};
  if (!paused) culprit.stalls_after = 5;
  const SimResult result = simulate({.layout = kStriped,
                                     .frames = 200,
                                     .slots = 16,
                                     .subscribers = {culprit, {.slots = 2}, {.slots = 32}},
                                     .reliable = reliable,
                                     .stripes = 4});
  CAPTURE(reliable, paused);
  REQUIRE(result.departures.size() == 1);
  CHECK(result.departures[0].name == "0");
  CHECK(result.subscribers[1].delivered == 200);
  CHECK(result.subscribers[2].delivered == 200);
}

TEST_CASE("two that stop a moment apart are given up together", "[sim][stripes]") {
  const auto stopped = [](Duration at) {
    return SimSubscriber{.slots = 16, .outages = {{Outage::Kind::pause, at, 60s}}};
  };
  const SimResult result = simulate({.layout = kStriped,
                                     .slots = 16,
                                     .frame_interval = 10ms,
                                     .subscribers = {stopped(35ms), stopped(55ms), {.slots = 16}},
                                     .stripes = 2});
  CHECK(result.departures.size() == 2);
  CHECK(result.longest_delay < Scenario().stall_limit + 1s);
}

TEST_CASE("one that comes back to another sender, which has run on for others, loses nothing",
          "[sim][stripes]") {
  const bool unstriped = GENERATE(false, true);
  const Delivery other = GENERATE(Delivery::lossless, Delivery::best_effort);
  const SimSubscriber mover{
      .slots = 16, .outages = {{Outage::Kind::partition, 35ms, 6s}}, .unstriped = unstriped, .fickle = true};
  const SimResult result =
      simulate({.layout = kStriped,
                .slots = 16,
                .frame_interval = 10ms,
                .subscribers = {mover, {.slots = 16, .delivery = other, .unstriped = !unstriped}},
                .stripes = 2});
  CAPTURE(unstriped, other);
  CHECK(result.subscribers[0].rejoins == 1);
  CHECK(result.subscribers[0].delivered == 50);
}

TEST_CASE("an idle stream's stripes send nothing", "[sim][stripes]") {
  const Delivery delivery = GENERATE(Delivery::lossless, Delivery::best_effort);
  const auto sent_in_a_minute_more = [&](std::uint32_t stripes) {
    Scenario scenario{
        .frames = 3, .frame_interval = 10s, .subscribers = {{.delivery = delivery}}, .stripes = stripes};
    const std::uint64_t before = simulate(scenario).sender.sent_bytes;
    scenario.frame_interval += 30s;
    return simulate(scenario).sender.sent_bytes - before;
  };
  CHECK(sent_in_a_minute_more(8) < sent_in_a_minute_more(0) * 11 / 10);
}

}  // namespace
}  // namespace framecast::test
