#pragma once

#include "mcast/protocol/pace.hpp"

namespace framecast::mcast {

/// The earliest time at which a packet that was held back may go. Each question that gets a no brings it
/// forward.
class HoldTimer {
 public:
  bool reached(Time time, Time now) {
    if (now < time) due_ = std::min(due_, time);
    return now >= time;
  }
  bool allows(const Pace& pace, Time now) { return pace.allowance(now) > 0 || reached(pace.due(), now); }
  [[nodiscard]] Time due() const { return due_; }

 private:
  Time due_ = kNever;
};

}  // namespace framecast::mcast
