// How a lossless subscriber learns of runs that came and went while it was stopped or cut off.
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "pipeline/subscribe/core.hpp"

namespace framecast::pipeline {
namespace {

// A publisher that lives is listed again within this, after the registry has changed hands.
constexpr Duration kReturnLimit = 3 * control::kReportInterval;

}  // namespace

void SubscriberCore::hear_of(control::MemberId publisher) {
  if (has_heard_of(publisher)) return;
  if (heard_of_.size() == 2 * limits::kPublishers) heard_of_.pop_front();
  heard_of_.push_back(publisher);
}

bool SubscriberCore::has_heard_of(control::MemberId publisher) const {
  return std::ranges::find(heard_of_, publisher) != heard_of_.end();
}

Time SubscriberCore::away_until() const {
  return std::max(plan_.runtime->leases().lapsed_at(), returned_at_);
}

void SubscriberCore::review(const std::vector<control::PastRun>& runs) {
  if (plan_.options.delivery != Delivery::lossless) return;
  for (const control::PastRun& run : runs) {
    const bool later = subscribed_at_ != kNever && run.age < Clock::now() - subscribed_at_;
    if (later && !has_heard_of(run.publisher)) suspect(run);
    hear_of(run.publisher);
  }
}

// The run may still be going on. If it is joined after all, its account has whatever was lost.
void SubscriberCore::suspect(const control::PastRun& run) {
  if (complete_ || missed_runs_.size() == limits::kPublishers) return;
  if (!missed_runs_.try_emplace(run.publisher).second) return;
  ++unsettled_;
  run_errand([this, run] {
    auto lock = inbox_.lock();
    inbox_.wait_aside(lock, kReturnLimit, [&] { return closed_ || !missed_runs_.contains(run.publisher); });
    if (const auto missed = missed_runs_.find(run.publisher); missed != missed_runs_.end()) {
      missed->second = fmt::format(
          "{}: every frame of publisher {}, source {}, was lost, as it came and went while this subscriber "
          "was stopped, or could not reach it",
          stream_, engine::quote(run.name), run.source);
      engine::log_warning(missed->second);
    }
    --unsettled_;
    inbox_.notify_all();
  });
}

// The stream must not end in success before the registry has been asked about the time away. Once is
// enough, or a registry that never answers would put off the end for ever.
void SubscriberCore::catch_up() {
  if (plan_.options.delivery != Delivery::lossless || caught_up_ || away_until() <= caught_up_at_) return;
  caught_up_ = true;
  caught_up_at_ = Clock::now();
  ++unsettled_;
  run_errand([this] {
    try_to_enrol(0);
    const auto lock = inbox_.lock();
    --unsettled_;
    inbox_.notify_all();
  });
}

}  // namespace framecast::pipeline
