#pragma once

#include "engine/fifo.hpp"
#include "framecast/core/account.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::mcast {

/// Keeps a Tally. Only `tally` allocates.
class Ledger {
 public:
  explicit Ledger(std::uint64_t first) : counts_{.first = first} {}

  void deliver() {
    ++counts_.published;
    ++counts_.delivered;
  }

  void miss(const Missed& missed) {
    counts_.published += missed.count;
    (missed.lost() ? counts_.lost : counts_.skipped) += missed.count;
    if (!ranges_.empty() && ranges_.back().cause == missed.cause &&
        ranges_.back().first + ranges_.back().count == missed.first) {
      ranges_.back().count += missed.count;
      return;
    }
    if (ranges_.size() == limits::kMissedRanges) ranges_.pop();
    ranges_.push(missed);
  }

  /// For frames that were delivered early, and have turned out void.
  void revoke(const Missed& missed) {
    counts_.published -= missed.count;
    counts_.delivered -= missed.count;
    miss(missed);
  }

  /// Gives up the room for more ranges. No `miss` may follow.
  void seal() {
    engine::Fifo<Missed> kept(ranges_.size());
    while (!ranges_.empty()) kept.push(ranges_.pop());
    ranges_ = std::move(kept);
  }

  /// Without the ranges.
  [[nodiscard]] const Tally& counts() const { return counts_; }

  [[nodiscard]] Tally tally() const {
    Tally tally = counts_;
    for (std::size_t i = 0; i < ranges_.size(); ++i) tally.missed.push_back(ranges_[i]);
    return tally;
  }

 private:
  Tally counts_;
  engine::Fifo<Missed> ranges_{limits::kMissedRanges};
};

}  // namespace framecast::mcast
