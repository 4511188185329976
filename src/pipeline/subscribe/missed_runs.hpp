#pragma once

#include <deque>

#include "pipeline/subscribe/errands.hpp"

namespace framecast::pipeline {

std::string describe_missed_run(const std::string& stream, const control::PastRun& run);

/// Finds the runs that came and went while a lossless subscriber was stopped or cut off. Every member needs
/// the inbox's lock.
class MissedRuns : Immovable {
 public:
  MissedRuns(Inbox& inbox, Errands& errands, Leases& leases, std::string stream)
      : inbox_(inbox), errands_(errands), leases_(leases), stream_(std::move(stream)) {}

  void on_subscribed(Time time) { subscribed_at_ = caught_up_at_ = time; }
  /// The subscriber has enrolled again, after it had lost the registry.
  void on_returned() { returned_at_ = Clock::now(); }
  void on_listed(control::MemberId publisher);
  /// The publisher has an account, which has whatever was lost.
  void on_accounted(control::MemberId publisher);
  void close() { closed_ = true; }

  /// Takes the runs that the registry says have gone.
  void review(const std::vector<control::PastRun>& runs);
  /// Counts the run as lost, unless it gets an account soon.
  void suspect(const control::PastRun& run);
  /// Runs `enrol`, which leads to `review`, if the subscriber has been away since it last did.
  void catch_up(std::function<void()> enrol);

  [[nodiscard]] Time subscribed_at() const { return subscribed_at_; }
  /// Publishers that came before this may not have waited for the subscriber.
  [[nodiscard]] Time away_until() const { return std::max(leases_.lapsed_at(), returned_at_); }
  /// By publisher. A loss is empty while its run may yet come back.
  [[nodiscard]] const std::map<control::MemberId, std::string>& losses() const { return losses_; }
  void write_off() { losses_.clear(); }

 private:
  [[nodiscard]] bool has_heard_of(control::MemberId publisher) const;

  Inbox& inbox_;
  Errands& errands_;
  Leases& leases_;
  std::string stream_;
  Time subscribed_at_ = kNever;
  Time caught_up_at_{};  // It has asked for the runs that passed before this.
  Time returned_at_{};
  std::deque<control::MemberId> heard_of_;  // The newest publishers.
  std::map<control::MemberId, std::string> losses_;
  bool caught_up_ = false;  // Since a publisher last got an account.
  bool closed_ = false;
};

}  // namespace framecast::pipeline
