#include <random>

#include "sim/simulator.hpp"

namespace framecast::test {

using std::chrono::microseconds;

Scenario Scenario::random(std::uint64_t seed) {
  std::mt19937_64 random(~seed);
  const auto pick = [&]<class T>(std::initializer_list<T> choices) {
    return std::data(choices)[random() % choices.size()];
  };
  Scenario scenario{
      .seed = seed,
      .layout = {pick({0U, 100U, 128U, 2000U, 20000U}), pick({0U, 8U, 40U}), pick({48U, 128U, 1024U})},
      .frames = pick({1U, 20U, 60U}),
      .slots = pick({1U, 3U, 16U}),
      .frame_interval = microseconds(pick({0, 0, 300})),
      .first_packet = pick({0U, UINT32_MAX - 40, UINT32_MAX / 2 - 40}),
      .subscribers = {},
      .loss = pick({0.0, 0.01, 0.1, 0.3}),
      .burstiness = pick({0.0, 0.0, 0.4}),
      .duplication = pick({0.0, 0.05}),
      .jitter = microseconds(pick({0, 30, 3000}))};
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
         .rejections = pick({0.0, 0.3})});
  }
  scenario.history = pick({0U, 0U, scenario.slots / 2});
  return scenario;
}

}  // namespace framecast::test
