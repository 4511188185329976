#pragma once

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// How long a repair takes to come, smoothed as TCP smooths its round trip (RFC 6298).
class RoundTrip {
 public:
  static constexpr Duration kLongest = std::chrono::milliseconds(500);

  /// Microseconds, wrapping. A report carries one, and its repairs bring it back.
  static std::uint32_t stamp(Time now) {
    return static_cast<std::uint32_t>(
        std::chrono::duration_cast<std::chrono::microseconds>(now.time_since_epoch()).count());
  }

  /// How long a publisher lets a report wait for others of the same loss.
  static Duration gathering(Duration round_trip) {
    return std::clamp<Duration>(round_trip / 2, std::chrono::microseconds(100), kShortest);
  }

  void sample(std::uint32_t echoed, Time now) {
    const std::chrono::microseconds since(distance(echoed, stamp(now)));
    const Duration taken = std::clamp<Duration>(since, {}, kLongest);
    if (!std::exchange(measured_, true)) mean_ = taken;
    deviation_ += (std::chrono::abs(taken - mean_) - deviation_) / 4;
    mean_ += (taken - mean_) / 8;
  }

  [[nodiscard]] Duration mean() const { return mean_; }

  /// How long to wait before asking again. It doubles only every third time, or a link that loses half its
  /// round trips would mostly stand still.
  [[nodiscard]] Duration timeout(std::uint32_t attempts) const {
    const Duration first = std::max(mean_ + 4 * deviation_ + gathering(mean_), kShortest);
    return std::min(first * (1U << std::min(attempts / 3, 9U)), kLongest);
  }

 private:
  static constexpr Duration kShortest = std::chrono::milliseconds(1);

  Duration mean_ = std::chrono::milliseconds(2);
  Duration deviation_ = std::chrono::milliseconds(1);
  bool measured_ = false;
};

}  // namespace framecast::mcast
