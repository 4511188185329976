#include "pipeline/leases.hpp"

#include "engine/fail.hpp"
#include "engine/log.hpp"

namespace framecast::pipeline {

Leases::Leases(control::Control& control)
    : control_(control), thread_([this](const std::stop_token& stop) { run(stop); }) {}

control::Admission Leases::hold(control::Enrolment enrolment, Meter meter) {
  const control::MemberId id = enrolment.member.id;
  {
    const std::lock_guard lock(mutex_);
    known_.insert(id);
  }
  control::Admission admission = control_.enrol(enrolment);
  if (enrolment.description) enrolment.grant = admission.grants.at(id);
  const std::lock_guard lock(mutex_);
  known_.insert(id);  // Again, as a `drop` may have come between.
  held_[id] = {std::move(enrolment), std::move(meter)};
  return admission;
}

void Leases::drop(control::MemberId member) noexcept {
  {
    const std::lock_guard lock(mutex_);
    held_.erase(member);
    if (known_.erase(member) == 0) return;
  }
  try {
    control_.leave(member);
  } catch (const Error& error) {
    engine::log_info(error.what());
  }
}

void Leases::report_now() {
  const std::lock_guard lock(mutex_);
  report_now_ = true;
  wake_.notify_all();
}

void Leases::run(const std::stop_token& stop) {
  bool failing = false;
  for (;;) {
    {
      std::unique_lock lock(mutex_);
      wake_.wait_for(lock, stop, control::kReportInterval, [&] { return std::exchange(report_now_, false); });
    }
    if (stop.stop_requested()) return;
    try {
      renew();
      failing = false;
    } catch (const Error& error) {
      if (!std::exchange(failing, true)) {
        engine::log_warning(fmt::format("frames still flow, but nobody new can join: {}", error.what()));
      }
    }
  }
}

std::optional<control::Enrolment> Leases::enrolment_of(control::MemberId member) {
  const std::lock_guard lock(mutex_);
  const auto held = held_.find(member);
  return held == held_.end() ? std::nullopt : std::optional(held->second.enrolment);
}

void Leases::enrol_again(control::MemberId member) {
  if (const std::optional<control::Enrolment> enrolment = enrolment_of(member)) control_.enrol(*enrolment);
  if (!enrolment_of(member)) control_.leave(member);  // It was dropped meanwhile.
}

void Leases::recall_publishers(const std::string& stream) {
  std::vector<control::MemberId> publishers;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, held] : held_) {
      if (held.enrolment.stream == stream && held.enrolment.description) publishers.push_back(id);
    }
  }
  for (const control::MemberId id : publishers) enrol_again(id);
}

void Leases::renew() {
  control::Reports reports;
  std::unique_lock lock(mutex_);
  for (auto& [id, held] : held_) reports[id] = held.enrolment.member.counters = held.meter();
  lock.unlock();
  if (reports.empty()) return;

  std::exception_ptr refusal;  // One member's must not keep the others out.
  for (const control::MemberId id : control_.report(reports)) {
    try {
      enrol_again(id);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::unreachable) throw;
      refusal = std::current_exception();
    }
  }
  if (refusal) std::rethrow_exception(refusal);
}

}  // namespace framecast::pipeline
