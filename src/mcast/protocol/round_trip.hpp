#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/basics.hpp"

namespace framecast::mcast {

/// How long a repair takes to come, smoothed as TCP smooths its round trip (RFC 6298).
class RoundTrip {
 public:
  /// Microseconds, wrapping. A report carries one, and its repairs bring it back.
  static std::uint32_t stamp(Time now) {
    return static_cast<std::uint32_t>(
        std::chrono::duration_cast<std::chrono::microseconds>(now.time_since_epoch()).count());
  }

  void sample(std::uint32_t echoed, Time now) {
    const Duration taken = std::min<Duration>(std::chrono::microseconds(stamp(now) - echoed), kLongest);
    deviation_ += (std::chrono::abs(taken - mean_) - deviation_) / 4;
    mean_ += (taken - mean_) / 8;
  }

  /// How long to wait before asking again.
  [[nodiscard]] Duration timeout(std::uint32_t attempts) const {
    const Duration first = std::max(mean_ + 4 * deviation_, kShortest);
    return std::min(first * (1U << std::min(attempts, 6U)), kLongest);
  }

 private:
  static constexpr Duration kShortest = std::chrono::milliseconds(1);
  static constexpr Duration kLongest = std::chrono::milliseconds(500);

  Duration mean_ = std::chrono::milliseconds(2);
  Duration deviation_ = std::chrono::milliseconds(1);
};

}  // namespace framecast::mcast
