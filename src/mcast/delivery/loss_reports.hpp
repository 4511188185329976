#pragma once

#include <deque>

#include "framecast/core/limits.hpp"
#include "mcast/wire.hpp"

namespace framecast::mcast {

/// A worker group's losses, on their way to its members. Each is told to one member, so that a pool of stages
/// reports it once. If that member goes before its program has taken it, another is told.
class LossReports {
 public:
  void add(const GroupLoss& loss) {
    if (!untold_.empty()) {
      GroupLoss& last = untold_.back();
      const bool adjoins = last.missed.cause == loss.missed.cause && last.source == loss.source &&
                           last.missed.first + last.missed.count == loss.missed.first;
      if (adjoins ||
          untold_.size() >= limits::kMissedRanges) {  // Past the limit, only the count stays exact.
        last.missed.count += loss.missed.count;
        if (last.missed.cause == Missed::Cause::source) last.missed.cause = loss.missed.cause;
        return;
      }
    }
    untold_.push_back(loss);
  }

  /// One member's part in it.
  struct Courier {
    std::deque<GroupLoss> told{};  ///< And not yet taken.
    std::uint64_t taken = 0;
  };

  /// Passes the untold ones to `tell_one`. Returns false if that had no room for one. A member that takes
  /// none is told no more than a limit, until it is `last_call`.
  template <class Tell>
  bool tell(Courier& courier, bool last_call, Tell tell_one) {
    for (; !untold_.empty() && (last_call || courier.told.size() < limits::kMissedRanges);
         untold_.pop_front()) {
      if (!tell_one(untold_.front())) return false;
      courier.told.push_back(untold_.front());
    }
    return true;
  }

  static void confirm(Courier& courier, std::uint64_t taken) {
    for (; courier.taken < taken && !courier.told.empty(); ++courier.taken) courier.told.pop_front();
  }

  /// For a member that has gone.
  void take_back(const Courier& courier) {
    untold_.insert(untold_.begin(), courier.told.begin(), courier.told.end());
  }

 private:
  std::deque<GroupLoss> untold_;
};

}  // namespace framecast::mcast
