#pragma once

#include <algorithm>

#include "engine/basics.hpp"

namespace framecast::engine {

/// Paces polling for GPU work, which wakes nobody when it ends. Spins briefly, then sleeps an eighth of
/// the time already waited, so that a long kernel costs little CPU and a short one little delay.
class Backoff {
 public:
  /// When to look again.
  Time next(Time now, bool waiting, bool progressed) {
    if (!waiting || progressed) since_ = kNever;
    if (!waiting) return kNever;
    since_ = std::min(since_, now);
    const Duration waited = now - since_;
    return waited < kSpin ? now : now + std::min(waited / 8, kLongestSleep);
  }

 private:
  static constexpr Duration kSpin = std::chrono::microseconds(60);
  static constexpr Duration kLongestSleep = std::chrono::microseconds(250);

  Time since_ = kNever;
};

}  // namespace framecast::engine
