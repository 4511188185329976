#include "pipeline/subscribe/rail_choice.hpp"

#include <fmt/ranges.h>

namespace framecast::pipeline {

RailChoice::RailChoice(const JoinPlan& plan, const control::Endpoint& endpoint)
    : lead_port_(endpoint.lead_port) {
  const bool several = endpoint.rails.size() > 1 && endpoint.rails.size() <= control::kMaxRails;
  const bool rdma = endpoint.transport == Transport::rdma;
  const std::string gpu = plan.runtime->device(plan.options.memory).bus_address();
  for (const engine::Address& address : several ? endpoint.rails : std::vector{endpoint.address}) {
    Rail& rail = rails_.emplace_back(Rail{address});
    try {
      // Where the rails share a subnet, they take this host's cards in turn.
      const std::vector<Locality> near =
          choose_rails(plan.runtime->routing(), gpu, Direction::receive, address, rdma);
      rail.locality = near[(rails_.size() - 1) % near.size()];
      rail.ruled_out = (rdma && !rail.locality.multicasts) ||
                       (several && !rail.locality.interface.among(engine::usable_interfaces(), address));
    } catch (const Error&) {
      rail.ruled_out = true;
    }
  }
  const auto on_subnet = [](const Rail& rail) {
    return !rail.ruled_out && rail.locality.interface.on_subnet(rail.address);
  };
  if (std::ranges::any_of(rails_, on_subnet)) {
    for (Rail& rail : rails_) rail.ruled_out = !on_subnet(rail);
  }

  const auto count = static_cast<std::uint32_t>(rails_.size());
  for (std::uint32_t number = 0; number < (plan.needs_all_rails ? 1 : mcast::Spread::count(count)); ++number)
    untried_.push_back({number, count});
  if (const std::optional<std::uint32_t> suspect = plan.suspect_rail)
    std::ranges::stable_partition(untried_,
                                  [&](mcast::Spread spread) { return !spread.uses(*suspect % count); });
}

std::optional<mcast::Spread> RailChoice::next() {
  while (!untried_.empty()) {
    const mcast::Spread spread = untried_.front();
    untried_.pop_front();
    bool usable = true;
    for (std::uint32_t rail = 0; rail < spread.rails; ++rail)
      usable = usable && !(spread.uses(rail) && rails_[rail].ruled_out);
    if (usable) return spread;
  }
  return std::nullopt;
}

std::string RailChoice::interfaces(mcast::Spread spread) const {
  std::vector<std::string> names;
  for (std::uint32_t stripe = 0; stripe < spread.width(); ++stripe) {
    const std::string& name = locality(spread.rail_of(stripe)).interface.name;
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return fmt::to_string(fmt::join(names, ","));
}

std::string RailChoice::omission(mcast::Spread spread) const {
  for (std::uint32_t rail = 0; rail < spread.rails; ++rail) {
    if (!spread.uses(rail)) return "; without the publisher's rail at " + rails_[rail].address.host();
  }
  return {};
}

}  // namespace framecast::pipeline
