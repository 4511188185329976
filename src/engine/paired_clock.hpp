#pragma once

#include "engine/basics.hpp"

namespace framecast::engine {

/// Tells the steady clock's time from the system clock's, for a caller that needs both many times in a row.
/// The two run at one rate, so a step of the system clock misleads it by `kTrust` at most.
class PairedClock {
 public:
  static constexpr Duration kTrust = std::chrono::microseconds(2);

  /// `system` has just been read.
  Time steady(std::chrono::nanoseconds system) {
    if (const Duration since = system - system_; since >= Duration() && since < kTrust)
      return steady_ + since;
    system_ = system;
    return steady_ = Clock::now();
  }

 private:
  std::chrono::nanoseconds system_{};
  Time steady_{};
};

}  // namespace framecast::engine
