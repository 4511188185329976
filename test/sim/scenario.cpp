#include <random>

#include "sim/simulator.hpp"

namespace framecast::test {

Scenario Scenario::random(std::uint64_t seed) {
  using std::chrono::microseconds;
  using std::chrono::milliseconds;
  using Kind = Outage::Kind;
  std::mt19937_64 random(~seed);
  const auto pick = [&]<class T>(std::initializer_list<T> choices) {
    return std::data(choices)[random() % choices.size()];
  };
  Scenario scenario{
      .seed = seed,
      .layout = {pick({0U, 100U, 128U, 2000U, 20000U}), pick({0U, 8U, 40U}), pick({48U, 128U, 1024U})},
      .frames = pick({1U, 20U, 60U}),
      .slots = pick({1U, 3U, 16U}),
      .frame_interval = microseconds(pick({0, 0, 300, 100'000})),
      .first_packet = pick({0U, UINT32_MAX - 40, UINT32_MAX / 2 - 40}),
      .subscribers = {},
      .loss = pick({0.0, 0.01, 0.1, 0.3}),
      .burstiness = pick({0.0, 0.0, 0.4}),
      .duplication = pick({0.0, 0.05}),
      .jitter = microseconds(pick({0, 30, 3000})),
      .shared_loss = pick({0.0, 0.0, 0.03}),
      .latency = microseconds(pick({20, 20, 2000})),
      .stall_limit = milliseconds(pick({4000, 20'000})),
      // Just short of where a sequence number would outgrow 32 bits, and where stamps wrap.
      .first_sequence = pick({0U, UINT32_MAX - 5}),
      .clock = microseconds(pick({1'000'000U, UINT32_MAX - 3000}))};
  scenario.history = pick({0U, 0U, scenario.slots / 2});

  const bool stormy = pick({true, false});
  const auto outages = [&](std::initializer_list<Kind> kinds) {
    std::vector<Outage> drawn;
    Duration from = milliseconds(pick({0, 6, 6, 6}));
    for (int count = stormy ? pick({0, 0, 1, 2}) : 0; count > 0; --count) {
      from += microseconds(1 + random() % pick({2000U, 50'000U, 2'000'000U}));
      drawn.push_back({pick(kinds), from, milliseconds(pick({3, 300, 2000, 6000, 12'000}))});
      from += drawn.back().lasts;
    }
    return drawn;
  };
  scenario.outages = outages({Kind::pause, Kind::crash});
  for (int count = pick({1, 2, 5}); count > 0; --count) {
    const bool late = !scenario.subscribers.empty() && pick({true, false});
    scenario.subscribers.push_back(
        {.joins_at = microseconds(late ? 1 + random() % 5000 : 0),
         .slots = pick({1U, 2U, 7U, 32U}),
         .ring_entries = pick({4U, 32U, 256U}),
         .reads = pick({true, false}),
         .longest_hold = microseconds(pick({0, 100, 5000})),
         .leaves_after = pick({UINT64_MAX, UINT64_MAX, UINT64_MAX, std::uint64_t{7}}),
         .delivery = pick({Delivery::lossless, Delivery::lossless, Delivery::lossless, Delivery::best_effort,
                           Delivery::latest, Delivery::worker, Delivery::worker}),
         .rejections = pick({0.0, 0.3}),
         .link = {.packet_time = microseconds(pick({0, 0, 0, 50})), .queue = pick({8U, 40U})},
         .outages = outages({Kind::pause, Kind::partition, Kind::partition, Kind::crash})});
  }
  scenario.live = pick({false, false, true}) && scenario.slots > 1;
  for (SimSubscriber& plan : scenario.subscribers) {
    plan.required =
        plan.delivery == Delivery::lossless && plan.leaves_after == UINT64_MAX && pick({false, false, true});
  }
  scenario.layout.extension_bytes = pick({0U, 0U, 32U});
  scenario.reliable = pick({false, false, false, true});
  for (SimSubscriber& plan : scenario.subscribers) {
    plan.busy_for = microseconds(pick({0, 0, 0, 2000}));
    plan.can_move = pick({false, false, true});
    if (plan.can_move && stormy && pick({true, false}))
      plan.deaf_at = microseconds(random() % pick({20'000U, 2'000'000U}));
  }
  for (SimSubscriber& plan : scenario.subscribers)
    plan.rivals = plan.delivery == Delivery::worker || plan.reads ? 0 : pick({0U, 0U, 1U, 5U});
  scenario.stripes = pick({0U, 0U, 0U, 2U, 3U});
  for (SimSubscriber& plan : scenario.subscribers) {
    plan.unstriped = pick({false, false, false, true});
    plan.reads = plan.reads && (scenario.stripes == 0 || plan.unstriped);
  }
  scenario.packs = pick({false, true});
  for (SimSubscriber& plan : scenario.subscribers) plan.fickle = pick({false, true});
  scenario.tree = pick({false, true, true});
  scenario.reliable = scenario.reliable || (scenario.tree && pick({false, false, true}));
  scenario.send_time = microseconds(pick({0, 0, 20}));
  for (SimSubscriber& plan : scenario.subscribers) {
    plan.forwards = pick({true, true, true, false});
    plan.hidden = pick({false, false, false, false, true});
    plan.host = static_cast<std::uint16_t>(pick({0, 0, 1}));
  }
  scenario.partitions = scenario.stripes > 0 && pick({false, true});
  for (SimSubscriber& plan : scenario.subscribers) {
    const std::size_t size = scenario.layout.frame_bytes;
    if (size == 0 || !pick({scenario.partitions, false})) continue;
    const std::size_t first = random() % size;
    plan.bytes = {first, first + 1 + random() % (size - first)};
  }
  return scenario;
}

std::optional<Duration> Scenario::healed_at() const {
  std::optional<Duration> healed;
  const auto take = [&](const std::vector<Outage>& list) {
    if (!list.empty()) healed = std::max(healed.value_or(Duration()), list.back().at + list.back().lasts);
  };
  take(outages);
  for (const SimSubscriber& subscriber : subscribers) {
    take(subscriber.outages);
    if (subscriber.deaf_at) healed = std::max(healed.value_or(Duration()), *subscriber.deaf_at);
  }
  return healed;
}

}  // namespace framecast::test
