#pragma once

#include "mcast/spread.hpp"
#include "pipeline/subscribe/join.hpp"

namespace framecast::pipeline {

/// Which spreads of an endpoint's stripes a subscriber tries, in what order, and by which of its own
/// interfaces.
class RailChoice {
 public:
  RailChoice(const JoinPlan& plan, const control::Endpoint& endpoint);

  /// The next that needs no rail which is ruled out.
  std::optional<mcast::Spread> next();
  void rule_out(std::uint32_t rail) { rails_[rail].ruled_out = true; }
  [[nodiscard]] bool ruled_out(std::uint32_t rail) const { return rails_[rail].ruled_out; }

  /// These three are for the spreads that it has given.
  [[nodiscard]] const Locality& locality(std::uint32_t rail) const { return rails_[rail].locality; }
  [[nodiscard]] engine::Address address(std::uint32_t rail, std::uint16_t port) const {
    return rails_[rail].address.with_port(port);
  }
  [[nodiscard]] engine::Address lead(mcast::Spread spread) const {
    return spread.number == 0 ? address(0, lead_port_) : rails_[spread.lead_rail()].address;
  }
  /// As `Path` lists them.
  [[nodiscard]] std::string interfaces(mcast::Spread spread) const;
  /// For `Path::why`. Empty if it uses all rails.
  [[nodiscard]] std::string omission(mcast::Spread spread) const;

 private:
  struct Rail {
    engine::Address address;
    Locality locality{};
    bool ruled_out = false;
  };

  std::vector<Rail> rails_;
  std::uint16_t lead_port_;
  std::deque<mcast::Spread> untried_;
};

}  // namespace framecast::pipeline
