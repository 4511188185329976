#pragma once

#include <set>

#include "control/control.hpp"
#include "control/rules.hpp"
#include "engine/host.hpp"

namespace framecast::control {

/// What goes into each grant.
struct Network {
  /// The multicast groups to give out. 239.192.0.0/14 is for an organisation's own use (RFC 2365), and no two
  /// of its addresses share a MAC address.
  std::uint32_t first_group = 0xEFC00000;
  std::uint32_t groups = 1U << 18U;
  std::uint16_t port = 7462;  ///< Of udp groups.
  engine::Marking marking{};
  bool multicast = true;
};

/// Which multicast groups are given out. They go in pairs.
class GroupPool {
 public:
  /// The first of so many free ones in a row, within one /24. The search starts anywhere, so that two daemons
  /// on one network, or one that restarts, seldom choose the same.
  [[nodiscard]] std::optional<std::uint32_t> find_free(const Network& network, std::uint32_t count) const {
    const std::uint32_t pairs = network.groups / 2;
    const std::uint64_t start = engine::random_id() % pairs;
    for (std::uint32_t step = 0; step < pairs; ++step) {
      const std::uint32_t first =
          network.first_group + 2 * static_cast<std::uint32_t>((start + step) % pairs);
      const std::uint32_t last = first + count - 1;
      if (last - network.first_group >= 2 * pairs || first >> 8U != last >> 8U || is_flooded(first)) continue;
      const auto taken = taken_.lower_bound(first);
      if (taken == taken_.end() || *taken > last) return first;
    }
    return std::nullopt;
  }

  /// Returns false if another grant has one of its groups too.
  bool take(const Grant& grant) {
    bool alone = true;
    for_each_pair(grant, [&](std::uint32_t group) {
      alone = alone && !taken_.contains(group);
      taken_.insert(group);
    });
    return alone;
  }

  void give_back(const Grant& grant) {
    for_each_pair(grant, [&](std::uint32_t group) { taken_.erase(taken_.find(group)); });
  }

 private:
  template <class Visit>
  static void for_each_pair(const Grant& grant, const Visit& visit) {
    for (std::uint32_t offset = 0; offset < 2 + grant.stripe_groups; offset += 2)
      visit(grant.rdma_group.ipv4() + offset);
  }

  std::multiset<std::uint32_t> taken_;  // The first of each pair.
};

}  // namespace framecast::control
