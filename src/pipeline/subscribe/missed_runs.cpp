#include "pipeline/subscribe/missed_runs.hpp"

#include "engine/fail.hpp"
#include "engine/log.hpp"

namespace framecast::pipeline {
namespace {

// A publisher that lives is listed again within this, after the registry has changed hands.
constexpr Duration kReturnLimit = 3 * control::kReportInterval;

}  // namespace

std::string describe_missed_run(const std::string& stream, const control::PastRun& run) {
  return fmt::format(
      "{}: every frame of publisher {}, source {}, was lost, as it came and went while this subscriber "
      "was stopped, or could not reach it",
      stream, engine::quote(run.name), run.source);
}

void MissedRuns::on_listed(control::MemberId publisher) {
  if (has_heard_of(publisher)) return;
  if (heard_of_.size() == 2 * limits::kPublishers) heard_of_.pop_front();
  heard_of_.push_back(publisher);
}

void MissedRuns::on_accounted(control::MemberId publisher) {
  losses_.erase(publisher);
  caught_up_ = false;
}

bool MissedRuns::has_heard_of(control::MemberId publisher) const {
  return std::ranges::find(heard_of_, publisher) != heard_of_.end();
}

void MissedRuns::review(const std::vector<control::PastRun>& runs) {
  for (const control::PastRun& run : runs) {
    const bool later = subscribed_at_ != kNever && run.age < Clock::now() - subscribed_at_;
    if (later && !has_heard_of(run.publisher)) suspect(run);
    on_listed(run.publisher);
  }
}

void MissedRuns::suspect(const control::PastRun& run) {
  if (losses_.size() == limits::kPublishers || !losses_.try_emplace(run.publisher).second) return;
  errands_.run_before_end([this, run] {
    auto lock = inbox_.lock();
    inbox_.wait_aside(lock, kReturnLimit, [&] { return closed_ || !losses_.contains(run.publisher); });
    const auto missed = losses_.find(run.publisher);
    if (missed == losses_.end()) return;
    missed->second = describe_missed_run(stream_, run);
    engine::log_warning(missed->second);
  });
}

// The stream must not end in success before the registry has been asked about the time away. Once is
// enough, or a registry that never answers would put off the end for ever.
void MissedRuns::catch_up(std::function<void()> enrol) {
  if (caught_up_ || away_until() <= caught_up_at_) return;
  caught_up_ = true;
  caught_up_at_ = Clock::now();
  errands_.run_before_end(std::move(enrol));
}

}  // namespace framecast::pipeline
