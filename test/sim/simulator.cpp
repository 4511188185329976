#include "sim/hosts.hpp"

namespace framecast::test {

SimResult simulate(const Scenario& scenario) {
  sim::World world(scenario);
  std::deque<sim::Reader> readers;
  std::deque<sim::Run> runs;
  const auto crashes =
      static_cast<std::size_t>(std::ranges::count(scenario.outages, Outage::Kind::crash, &Outage::kind));
  const auto start_run = [&] { runs.emplace_back(world, readers, runs.size() + 1, runs.size() == crashes); };
  start_run();
  for (const auto& [kind, start, lasts] : scenario.outages) {
    if (kind != Outage::Kind::crash) continue;
    world.at(world.zero + start, [&] { runs.back().crash(); });
    world.at(world.zero + start + lasts, start_run);
  }
  while (readers.size() < scenario.subscribers.size()) readers.emplace_back(world, runs, readers.size());
  while (world.step()) {
  }

  sim::Run& last = runs.back();
  last.check_all_is_returned();
  SimResult result = last.result;
  for (const sim::Reader& reader : readers) result.subscribers.push_back(reader.result);
  result.sender = last.counters();
  result.groups = last.dispatcher.group_accounts();
  result.done = last.done.size();
  return result;
}

}  // namespace framecast::test
