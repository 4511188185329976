#pragma once

#include <thread>

#include "cli/signals.hpp"
#include "engine/basics.hpp"

namespace framecast::cli {

/// Keeps frames to a schedule. A short delay is made up for; after a long one, the schedule starts afresh.
/// Its waits end early at a signal.
class Pacer {
 public:
  /// The first frame is due at once, and later ones evenly. Zero means as fast as possible.
  void wait_for_rate(double rate_hz) {
    if (rate_hz > 0) wait(Seconds(std::exchange(begun_, true) ? 1 / rate_hz : 0));
  }

  /// For a frame that was recorded at `time`. One that is older than an earlier one is due at once.
  void wait_for_recorded(std::chrono::nanoseconds time, double speed) {
    const auto now = static_cast<std::uint64_t>(std::max(time, {}).count());
    if (!std::exchange(begun_, true)) newest_ = now;
    if (now >= newest_) wait(Seconds(1e-9 * static_cast<double>(now - std::exchange(newest_, now)) / speed));
  }

  /// For a recording that starts again.
  void restart() { begun_ = false; }

 private:
  using Seconds = std::chrono::duration<double>;
  static constexpr Seconds kMostCatchUp{0.25};

  void wait(Seconds gap) {
    due_ += gap;
    if (const Time now = Clock::now(); now - due_ > kMostCatchUp) due_ = now;
    while (stop_signal() == 0 && Clock::now() < due_) {
      std::this_thread::sleep_for(std::min<Seconds>(due_ - Clock::now(), kSignalCheck));
    }
  }

  std::chrono::time_point<Clock, Seconds> due_{-2 * kMostCatchUp};
  std::uint64_t newest_ = 0;
  bool begun_ = false;
};

}  // namespace framecast::cli
