#pragma once

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// Which frames a lossy reader passes over, wherever they wait. It never passes over the newest.
struct Freshness {
  Duration max_age{};  ///< Zero means that only the newest will do.

  static Freshness of(const Interest& interest) {
    return {interest.delivery == Delivery::best_effort ? Duration(interest.deadline_ns) : Duration()};
  }

  [[nodiscard]] bool stale(Duration age, bool newest) const {
    return !newest && (max_age == Duration() || age > max_age);
  }
  /// The first ordinal, from `from` on, that can be fresh in a window of `slots`, whose next is `head`.
  [[nodiscard]] std::uint64_t first(std::uint64_t from, std::uint64_t head, std::uint64_t slots) const {
    return std::max(from, head - std::min(head, max_age == Duration() ? 1 : slots));
  }
};

}  // namespace framecast::mcast
