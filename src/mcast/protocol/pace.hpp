#pragma once

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// Keeps packets a spacing apart on average, in bursts of up to a limit.
class Pace {
 public:
  void set(Duration spacing, std::int32_t burst) {
    spacing_ = spacing;
    burst_ = std::max(burst, 1);
  }

  [[nodiscard]] std::int32_t allowance(Time now) const {
    if (spacing_ == Duration()) return INT32_MAX;
    return static_cast<std::int32_t>(std::clamp<std::int64_t>((now - spent_until_) / spacing_, 0, burst_));
  }

  /// When there is an allowance again.
  [[nodiscard]] Time due() const { return spent_until_ + spacing_; }

  /// Packets beyond the allowance leave no debt.
  void spend(std::size_t packets, Time now) {
    const Time from = std::max(spent_until_, now - burst_ * spacing_);
    spent_until_ = std::min(now, from + static_cast<std::int64_t>(packets) * spacing_);
  }

 private:
  Duration spacing_{};
  std::int32_t burst_ = 1;
  Time spent_until_{};
};

}  // namespace framecast::mcast
