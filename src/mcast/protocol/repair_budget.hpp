#pragma once

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// How many fragments one subscriber may be sent again: a share of those that its lane has sent, and a
/// reserve.
class RepairBudget {
 public:
  static constexpr double kReserve = 512;

  RepairBudget() = default;
  /// `owed` fragments were sent before it joined. It has to ask for them, which is no fault of its link.
  RepairBudget(double share, std::uint64_t owed) : share_(share), owed_(owed) {}

  void owe(std::uint64_t fragments) { owed_ += fragments; }

  void earn(std::size_t fragments) {
    balance_ = std::min(kReserve, balance_ + share_ * static_cast<double>(fragments));
    if (!spent()) over_since_ = kNever;
  }

  void spend(std::uint64_t fragments, Time now) {
    const std::uint64_t free = std::min(fragments, owed_);
    owed_ -= free;
    balance_ = std::max(-kReserve, balance_ - static_cast<double>(fragments - free));
    if (spent() && (over_since_ == kNever || now - spent_at_ > kRespite)) over_since_ = now;
    spent_at_ = now;
  }

  [[nodiscard]] bool spent() const { return balance_ < 1 && owed_ == 0; }
  /// For how long it has gone on needing repair with nothing left.
  [[nodiscard]] Duration overdrawn() const { return spent_at_ - std::min(over_since_, spent_at_); }

 private:
  static constexpr Duration kRespite = std::chrono::seconds(2);

  double share_ = 0;
  std::uint64_t owed_ = 0;
  double balance_ = kReserve;
  Time over_since_ = kNever;
  Time spent_at_{};
};

}  // namespace framecast::mcast
