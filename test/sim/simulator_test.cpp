#include "sim/simulator.hpp"

#include "engine/host.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using namespace std::chrono_literals;
using Cause = mcast::Session::Cause;

constexpr mcast::Layout kRealistic{.frame_bytes = 100'000, .control_bytes = 0, .fragment_bytes = 4032};

void check_subscriber(const Scenario& scenario, const SimResult& result, std::size_t number) {
  const SimSubscriber& plan = scenario.subscribers[number];
  const SimResult::Subscriber& got = result.subscribers[number];
  const bool calm = !scenario.healed_at();
  // A third, which is all that the repair budget makes good, with what a slow link loses.
  const bool harsh = scenario.loss >= 0.3 || (scenario.loss >= 0.1 && plan.link.packet_time > Duration());
  const bool over_budget = std::ranges::any_of(result.departures, [&](const mcast::Departure& departure) {
    return departure.name == std::to_string(number) &&
           departure.cause.find("repair budget") != std::string::npos;
  });
  if (harsh && !plan.required && (over_budget || got.why.find("repair budget") != std::string::npos)) return;
  if (plan.outages.empty()) REQUIRE_FALSE(got.dropped);
  // Here workers hear the group, as on a fabric with no send-only joins, and must turn its packets down.
  if (calm && plan.delivery != Delivery::worker) REQUIRE(got.counters.rejected == 0);
  if (calm && (plan.joins_at == Duration() || plan.required)) REQUIRE(got.first == 0);
  if (got.delivered >= plan.leaves_after) return;
  REQUIRE(got.cause == Cause::finished);
  if (plan.delivery != Delivery::lossless) return;
  REQUIRE(got.first + got.delivered + got.missed == scenario.frames);
  // On a reliable link a guest gets no repair, so damage can cost it even the last frame.
  const bool exposed = got.reliable && scenario.loss + scenario.shared_loss > 0 && !scenario.waits_for(plan);
  // A required subscriber may have released everything in an earlier life.
  if (!calm && !exposed && (!plan.required || got.first < scenario.frames))
    REQUIRE(got.end == scenario.frames);
  if (plan.required) REQUIRE(got.missed == 0);
}

void check_group(const Scenario& scenario, const SimResult& result) {
  if (result.groups.empty()) return;
  const GroupAccount& group = result.groups.front();
  REQUIRE(group.delivered <= result.done);
  const bool stayed = std::ranges::any_of(scenario.subscribers, [](const SimSubscriber& plan) {
    return plan.delivery == Delivery::worker && plan.joins_at == Duration() &&
           plan.leaves_after == UINT64_MAX;
  });
  if (!stayed || scenario.healed_at() || !result.departures.empty()) return;
  // Workers that come after the group has finished form another, which starts with the history.
  if (result.groups.size() == 1) REQUIRE(group.delivered == result.done);
  REQUIRE(group.published == scenario.frames);
  for (const Missed& missed : group.missed)
    REQUIRE((missed.cause == Missed::Cause::attempts ||
             (scenario.live && missed.cause == Missed::Cause::lagged)));
  const bool nobody_left = std::ranges::all_of(
      scenario.subscribers, [](const SimSubscriber& plan) { return plan.leaves_after == UINT64_MAX; });
  if (nobody_left && result.groups.size() == 1) REQUIRE(result.reported == group.lost);
}

// FRAMECAST_SEEDS=N runs so many, from FRAMECAST_SEED on. That alone runs one.
TEST_CASE("every subscriber gets what its delivery promises, under any mix of faults", "[sim][seeds]") {
  const std::string given = engine::environment("FRAMECAST_SEED", "");
  const std::uint64_t first = given.empty() ? 1 : std::stoull(given);
  const std::uint64_t count =
      std::stoull(engine::environment("FRAMECAST_SEEDS", given.empty() ? "300" : "1"));
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    const Scenario scenario = Scenario::random(seed);
    const SimResult result = simulate(scenario);
    REQUIRE(result.sender.rejected == 0);
    for (std::size_t i = 0; i < result.subscribers.size(); ++i) {
      CAPTURE(i, result.subscribers[i].why);
      check_subscriber(scenario, result, i);
    }
    check_group(scenario, result);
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
  CHECK(result.overhead() < 1.03);
  for (const SimResult::Subscriber& got : result.subscribers) CHECK(got.ring_overruns == 0);
}

TEST_CASE("a subscriber that stalls is dropped, both sides are told, and the rest go on", "[sim]") {
  const bool reads = GENERATE(false, true);
  const SimResult result = simulate({.subscribers = {{.reads = reads, .stalls_after = 5}, {}}, .loss = 0.05});
  CHECK(result.subscribers[0].cause == Cause::broken);
  check_contains(result.subscribers[0].why, "dropped this subscriber: \"it made no progress for 20 s\"");
  CHECK(result.subscribers[0].delivered == 5 + 4);
  CHECK(result.departures.size() == 1);
  CHECK(result.subscribers[1].delivered == 50);
  CHECK(result.elapsed > Scenario().stall_limit);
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

TEST_CASE("the live stream goes on while a late joiner takes a long history", "[sim]") {
  const SimSubscriber late{.joins_at = 400ms, .slots = GENERATE(8U, 512U), .reads = GENERATE(false, true)};
  const SimResult result = simulate({.layout = kRealistic,
                                     .frames = 600,
                                     .varying_sizes = false,
                                     .slots = 512,
                                     .frame_interval = 1ms,
                                     .subscribers = {{}, late},
                                     .history = 256});
  CAPTURE(late.slots, late.reads, result.subscribers[0].longest_latency.count());
  CHECK(result.subscribers[0].longest_latency < 1ms);
  CHECK(result.subscribers[1].delivered > 256 + 190);
  CHECK(result.overhead() < 1.6);
}

TEST_CASE("a lossy subscriber whose program is slow gets fresh frames, as many as it can take", "[sim]") {
  const SimSubscriber slow{
      .slots = 64, .delivery = GENERATE(Delivery::best_effort, Delivery::latest), .busy_for = 10ms};
  const SimResult result = simulate({.frames = 1000,
                                     .slots = 256,
                                     .frame_interval = 1ms,
                                     .subscribers = {slow},
                                     .reliable = GENERATE(false, true)});
  CHECK(result.subscribers[0].delivered >= 99);
  CHECK(result.subscribers[0].stalest <= (slow.delivery == Delivery::latest ? 1 : 21));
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
  CHECK(result.overhead() < 1.1);
  for (const SimResult::Subscriber& got : result.subscribers) {
    CHECK(got.counters.repair_fragments > 0);
    CHECK(got.delivered >= 49);
    CHECK(got.end == 50);
    CHECK(got.longest_latency < 10ms);
  }
}

TEST_CASE("on a reliable link, damage costs a lossless subscriber no frame and no new connection", "[sim]") {
  const SimResult result = simulate({.layout = kRealistic, .loss = 0.05, .reliable = true});
  CHECK(result.subscribers[0].delivered == 50);
  CHECK(result.subscribers[0].counters.repair_fragments > 10);
  CHECK(result.subscribers[0].rejoins == 0);
}

TEST_CASE("a lossy subscriber that holds its frames gets fresh ones, and its share of them", "[sim]") {
  const Delivery delivery = GENERATE(Delivery::best_effort, Delivery::latest);
  const SimResult result = simulate({.frames = 1000,
                                     .slots = 256,
                                     .frame_interval = 1ms,
                                     .subscribers = {{.longest_hold = 40ms, .delivery = delivery}, {}},
                                     .reliable = GENERATE(false, true)});
  const SimResult::Subscriber& got = result.subscribers[0];
  CAPTURE(to_string(delivery));
  // Four slots, each held for 20 ms on average, have room for 200 frames a second.
  CHECK(got.delivered > 160);
  CHECK(got.stalest <= (delivery == Delivery::latest ? 4 : 21));  // Its slots, or its deadline of 20 ms.
}

TEST_CASE("a slow subscriber that keeps moving is never dropped", "[sim]") {
  const SimResult result =
      simulate({.subscribers = {{.slots = 1, .longest_hold = Scenario().stall_limit / 2}}});
  CHECK(result.subscribers[0].delivered == 50);
  CHECK(result.elapsed > 5 * Scenario().stall_limit);
}

TEST_CASE("an outage within the stall limit costs no frame, and a longer one only those that it is told",
          "[sim]") {
  const bool reads = GENERATE(false, true);
  const Outage::Kind kind = GENERATE(Outage::Kind::pause, Outage::Kind::partition);
  const Duration lasts = GENERATE(as<Duration>(), 3s, 7s, 15s);
  const SimResult result = simulate({.frames = 300,
                                     .frame_interval = 100ms,
                                     .subscribers = {{.reads = reads, .outages = {{kind, 1s, lasts}}}, {}},
                                     .stall_limit = 10s});
  CAPTURE(reads, kind, lasts.count());
  CHECK(result.subscribers[1].delivered == 300);
  CHECK((result.subscribers[0].missed > 0) == (lasts > 10s));
  CHECK(result.subscribers[0].missed < 90);
}

TEST_CASE("a subscriber whose multicast stops moves to tcp, and loses nothing", "[sim]") {
  const SimSubscriber deaf{.reads = GENERATE(false, true), .can_move = true, .deaf_at = 1s};
  const SimResult result = simulate({.frames = 300, .frame_interval = 10ms, .subscribers = {deaf, {}}});
  CHECK(result.subscribers[0].reliable);
  CHECK(result.subscribers[0].delivered == 300);
  CHECK(result.departures.empty());
}

TEST_CASE("a subscriber that is cut off as it starts takes up the place that was kept for it", "[sim]") {
  const SimResult result = simulate({.frames = 100,
                                     .slots = 16,
                                     .frame_interval = 10ms,
                                     .subscribers = {{.joins_at = 95ms, .damaged_start = true}, {}},
                                     .reliable = GENERATE(false, true)});
  CHECK(result.departures.empty());
  CHECK(result.subscribers[0].first == 10);
  CHECK(result.elapsed < 2s);
}

TEST_CASE("on a reliable link, damage costs a guest only the frames that it hit", "[sim]") {
  const SimResult result = simulate({.layout = kRealistic,
                                     .frames = 60,
                                     .varying_sizes = false,
                                     .slots = 256,
                                     .subscribers = {{.slots = 256, .ring_entries = 1024}},
                                     .jitter = 3ms,
                                     .drop_once = {{20, 0}},
                                     .live = true,
                                     .reliable = true});
  CHECK(result.subscribers[0].missed == 1);
}

TEST_CASE("a required subscriber that dies again and again releases every frame in the end", "[sim]") {
  SimSubscriber keeper{.slots = 8, .reads = GENERATE(false, true), .longest_hold = 50ms, .required = true};
  for (int death = 0; death < 100; ++death)
    keeper.outages.push_back({Outage::Kind::crash, 100ms + death * 217ms, 10ms});
  const SimResult result = simulate({.frames = 5000,
                                     .slots = 16,
                                     .subscribers = {keeper, {}},
                                     .loss = 0.02,
                                     .live = GENERATE(false, true)});
  CHECK(result.departures.size() == 100);
  CHECK(result.subscribers[0].repeats > 100);
}

TEST_CASE("guests of a live source that stall or stop delay no frame, and cost the others none", "[sim]") {
  const SimSubscriber slow{.slots = 1, .longest_hold = 100ms};
  const SimSubscriber stopped{.outages = {{Outage::Kind::pause, 100ms, 5s}}};
  const SimResult result = simulate({.frames = 1000,
                                     .slots = 64,
                                     .frame_interval = 1ms,
                                     .subscribers = {{.slots = 64, .required = GENERATE(false, true)},
                                                     {.slots = 64, .delivery = Delivery::latest},
                                                     slow,
                                                     stopped},
                                     .live = true});
  CHECK(result.longest_delay < 1ms);
  CHECK(result.subscribers[0].delivered == 1000);
  CHECK(result.subscribers[1].delivered == 1000);
  for (const SimResult::Subscriber& guest : std::span(result.subscribers).last(2)) {
    CHECK(guest.missed > 500);
    CHECK(guest.delivered + guest.missed == 1000);
  }
}

TEST_CASE("a guest that keeps up loses nothing on a lossy link", "[sim]") {
  const SimResult result = simulate({.frames = 1000,
                                     .slots = 256,
                                     .frame_interval = 1ms,
                                     .subscribers = {{.slots = 64, .reads = GENERATE(false, true)}},
                                     .loss = 0.05,
                                     .live = true});
  CHECK(result.subscribers[0].counters.repair_fragments > 0);
  CHECK(result.subscribers[0].delivered == 1000);
}

TEST_CASE(
    "a patient publisher waits for a stopped subscriber, and not past the silence limit for a vanished one",
    "[sim]") {
  const Outage::Kind kind = GENERATE(Outage::Kind::pause, Outage::Kind::partition);
  const SimResult result = simulate({.frames = 300,
                                     .frame_interval = 100ms,
                                     .subscribers = {{.outages = {{kind, 1s, 150s}}}, {}},
                                     .stall_limit = 10s,
                                     .patient = true});
  const bool vanished = kind == Outage::Kind::partition;
  CHECK(std::ranges::count(result.departures, true, &mcast::Departure::abandoned) == (vanished ? 1 : 0));
  CHECK(result.subscribers[0].cause == (vanished ? Cause::silent : Cause::finished));
  CHECK((result.subscribers[0].delivered == 300) != vanished);
  CHECK(result.subscribers[1].delivered == 300);
  if (vanished) CHECK(result.subscribers[1].longest_latency <= 1min);
}

TEST_CASE("a publisher that was stopped for longer than the stall limit drops nobody for it", "[sim]") {
  const SimResult result = simulate({.frames = 300,
                                     .subscribers = std::vector<SimSubscriber>(3, {.longest_hold = 1ms}),
                                     .loss = 0.1,
                                     .stall_limit = 1s,
                                     .outages = {{Outage::Kind::pause, 50ms, GENERATE(3s, 30s)}}});
  CHECK(result.departures.empty());
  for (const SimResult::Subscriber& got : result.subscribers) CHECK(got.delivered == 300);
}

}  // namespace
}  // namespace framecast::test
