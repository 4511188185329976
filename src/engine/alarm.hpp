#pragma once

#include <sys/timerfd.h>

#include "engine/basics.hpp"
#include "engine/fail.hpp"
#include "engine/fd.hpp"

namespace framecast::engine {

/// A descriptor that is readable from a time on.
class Alarm {
 public:
  [[nodiscard]] int fd() const { return fd_.get(); }

  void set(Time time) {
    if (std::exchange(time_, time) == time) return;
    itimerspec when{};
    if (time != kNever) {
      const auto left = std::max<std::int64_t>(std::chrono::nanoseconds(time - Clock::now()).count(), 1);
      when.it_value = {.tv_sec = left / std::nano::den, .tv_nsec = left % std::nano::den};
    }
    timerfd_settime(fd(), 0, &when, nullptr);
  }

 private:
  Fd fd_{check(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "create a timer")};
  Time time_ = kNever;
};

}  // namespace framecast::engine
