#pragma once

#include <thread>

#include "cli/signals.hpp"
#include "engine/basics.hpp"

namespace framecast::cli {

/// Spaces frames evenly. A short delay is made up for; after a long one, the schedule starts afresh.
class Pacer {
 public:
  /// Zero means as fast as possible.
  explicit Pacer(double rate_hz) : period_(rate_hz > 0 ? 1 / rate_hz : 0) {}

  /// Returns when the next frame is due, or a signal has come.
  void wait() {
    if (period_.count() == 0) return;
    const Time now = Clock::now();
    if (now - due_ > kMostCatchUp) due_ = now;
    while (stop_signal() == 0 && Clock::now() < due_) {
      std::this_thread::sleep_for(std::min<Seconds>(due_ - Clock::now(), kSignalCheck));
    }
    due_ += period_;
  }

 private:
  using Seconds = std::chrono::duration<double>;
  static constexpr Seconds kMostCatchUp{0.25};

  Seconds period_;
  std::chrono::time_point<Clock, Seconds> due_{-2 * kMostCatchUp};
};

}  // namespace framecast::cli
