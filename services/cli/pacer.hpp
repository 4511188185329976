#pragma once

#include <thread>

#include "cli/signals.hpp"
#include "engine/basics.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"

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
    time = std::max(time, {});
    const Seconds gap = newest_                       ? Seconds(time - *newest_)
                        : std::exchange(begun_, true) ? last_gap_
                                                      : Seconds();
    newest_ = std::max(time, newest_.value_or(time));
    if (gap > Seconds()) last_gap_ = gap;
    if (gap / speed > kSuspectPause && !std::exchange(warned_, true)) {
      engine::log_warning(
          fmt::format("the next frame was recorded {:.0f} s later; --speed max does not wait", gap.count()));
    } else if (gap / speed < -kSuspectStepBack && !std::exchange(warned_, true)) {
      engine::log_warning(
          "the file is not in order of time, so its older frames go at once; sort it to keep their pace");
    }
    wait(std::max(gap, Seconds()) / speed);
  }

  /// For a recording that starts again. The gap before that is the same as its last.
  void restart() { newest_.reset(); }

 private:
  using Seconds = std::chrono::duration<double>;
  static constexpr Seconds kMaxCatchUp{0.25};
  static constexpr Seconds kSuspectPause{60};
  static constexpr Seconds kSuspectStepBack{1};

  void wait(Seconds gap) {
    due_ += gap;
    if (const Time now = Clock::now(); now - due_ > kMaxCatchUp) due_ = now;
    while (stop_signal() == 0 && Clock::now() < due_) {
      std::this_thread::sleep_for(std::min<Seconds>(due_ - Clock::now(), kSignalCheck));
    }
  }

  std::chrono::time_point<Clock, Seconds> due_{-2 * kMaxCatchUp};
  std::optional<std::chrono::nanoseconds> newest_;
  Seconds last_gap_{1};
  bool warned_ = false;
  bool begun_ = false;
};

}  // namespace framecast::cli
