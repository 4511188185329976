#pragma once

#include <chrono>

#include "framecast/result.hpp"

namespace framecast::cli {

/// From now on SIGHUP, and the first SIGINT or SIGTERM, only set `stop_signal`, and interrupt a blocked read.
/// A second one ends the process. A closed pipe, or a file at its size limit, becomes a write error.
void catch_signals();

/// The signal that asked the program to stop, or zero.
int stop_signal();

/// From now on SIGUSR1 only sets `was_triggered`.
void catch_trigger_signal();
bool was_triggered();

/// Zero, or as a shell reports a program that a signal ended.
inline int exit_status() {
  return stop_signal() == 0 ? 0 : 128 + stop_signal();
}

/// The longest that a program may wait before it looks at `stop_signal` again.
inline constexpr Timeout kSignalCheck = std::chrono::milliseconds(100);

/// Calls `wait(timeout)` until it does not time out, `timeout` has passed in all, or a signal comes.
template <class Wait>
auto wait_interruptibly(Timeout timeout, Wait wait) {
  for (;; timeout -= kSignalCheck) {
    auto result = wait(std::min(timeout, kSignalCheck));
    if (result.outcome() != Outcome::timed_out || timeout <= kSignalCheck || stop_signal() != 0)
      return result;
  }
}

}  // namespace framecast::cli
