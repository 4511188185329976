#include "pipeline/leases.hpp"

#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "engine/log.hpp"

namespace framecast::pipeline {

// A client that the daemon no longer knows has so long for its new token or certificate to come.
constexpr Duration kRenewalLimit = std::chrono::seconds(10);

Leases::Leases(control::Control& control)
    : control_(control), thread_([this](const std::stop_token& stop) { run(stop); }) {}

control::Admission Leases::hold(control::Enrolment enrolment, Meter meter, Hooks hooks) {
  const control::MemberId id = enrolment.member.id;
  {
    const std::lock_guard lock(mutex_);
    known_.insert(id);
    // Now, so that `enrol_again` cannot undo this call with what was there before.
    if (const auto held = held_.find(id); held != held_.end())
      held->second = {enrolment, meter, hooks, ++versions_};
  }
  control::Admission admission = control_.enrol(enrolment);
  if (enrolment.description) enrolment.grant = admission.grants.at(id);
  const std::lock_guard lock(mutex_);
  known_.insert(id);  // Again, as a `drop` may have come between.
  enrolled_ = true;
  if (enrolment.description) publishers_.emplace(enrolment.stream, id);
  held_[id] = {std::move(enrolment), std::move(meter), std::move(hooks), ++versions_};
  return admission;
}

void Leases::drop(control::MemberId member) noexcept {
  {
    const std::lock_guard lock(mutex_);
    if (const auto gone = held_.extract(member); !gone.empty())
      publishers_.erase({gone.mapped().enrolment.stream, member});
    if (known_.erase(member) == 0) return;
  }
  try {
    control_.leave(member);
  } catch (const Error& error) {
    engine::log_info(error.what());
  }
}

void Leases::report_soon(control::MemberId member) {
  const std::lock_guard lock(mutex_);
  urgent_.insert(member);
  wake_.notify_all();
}

// A process that has just been continued may ask before the thread has run.
Time Leases::lapsed_at() const {
  const Time now = Clock::now();
  return now > due_.load() + control::kReportInterval ? now : lapsed_at_.load();
}

void Leases::check_pace(Duration until_next) {
  lapsed_at_ = lapsed_at();
  due_ = Clock::now() + until_next;
}

bool Leases::may_skip_round(Time reported_at) {
  const std::lock_guard lock(mutex_);
  return !std::exchange(enrolled_, false) && Clock::now() < reported_at + interval_;
}

void Leases::run(const std::stop_token& stop) {
  bool failing = false;
  Time reported_at{};
  for (Time round_at = Clock::now() + control::kReportInterval;;) {
    check_pace(std::max(round_at - Clock::now(), Duration()));
    std::unique_lock lock(mutex_);
    wake_.wait_until(lock, stop, round_at, [&] { return !urgent_.empty(); });
    const std::set<control::MemberId> urgent = std::exchange(urgent_, {});
    lock.unlock();
    if (stop.stop_requested()) return;
    check_pace({});
    try {
      if (Clock::now() < round_at) {
        report(&urgent);
      } else if (may_skip_round(reported_at) && urgent.empty()) {
        round_at = Clock::now() + control::kReportInterval;
      } else if (renew()) {
        reported_at = Clock::now();
        round_at = reported_at + control::kReportInterval;
      }
      failing = false;
    } catch (const Error& error) {
      if (Clock::now() >= round_at) round_at = Clock::now() + control::kReportInterval;
      if (!std::exchange(failing, true)) {
        engine::log_warning(fmt::format("frames still flow, but nobody new can join: {}", error.what()));
      }
    }
  }
}

// It may be changed, or dropped, while the call is on its way.
void Leases::enrol_again(control::MemberId member) {
  for (std::uint64_t sent = 0;;) {
    std::unique_lock lock(mutex_);
    const auto held = held_.find(member);
    if (held == held_.end() && sent == 0) return;
    if (held == held_.end()) break;
    if (std::exchange(sent, held->second.version) == held->second.version) return;
    const control::Enrolment enrolment = held->second.enrolment;
    lock.unlock();
    const control::Admission admission = control_.enrol(enrolment);
    lock.lock();
    enrolled_ = true;
    const auto still = held_.find(member);
    if (still == held_.end()) continue;
    if (enrolment.description) still->second.enrolment.grant = admission.grants.at(member);
    if (still->second.hooks.readmitted) still->second.hooks.readmitted(admission);
  }
  control_.leave(member);
}

void Leases::expel(control::MemberId member, const Error& why) {
  const std::lock_guard lock(mutex_);
  const auto held = held_.find(member);
  if (held != held_.end() && !held->second.hooks.expelled) return;
  due_again_.erase(member);
  if (held == held_.end()) return;
  held->second.hooks.expelled(why);
  publishers_.erase({held->second.enrolment.stream, member});
  held_.erase(held);
}

void Leases::recall_publishers(const std::string& stream) {
  std::vector<control::MemberId> publishers;
  {
    const std::lock_guard lock(mutex_);
    for (auto one = publishers_.lower_bound({stream, 0}); one != publishers_.end() && one->first == stream;
         ++one)
      publishers.push_back(one->second);
  }
  for (const control::MemberId id : publishers) enrol_again(id);
}

void Leases::follow_addresses() try {
  std::optional<std::vector<engine::Interface>> present;
  const std::lock_guard lock(mutex_);
  for (auto& [id, held] : held_) {
    if (!held.hooks.locate) continue;
    if (!present) present = engine::usable_interfaces();
    std::vector<control::Endpoint> endpoints = held.hooks.locate(*present);
    if (endpoints == held.enrolment.member.endpoints) continue;
    held.enrolment.member.endpoints = std::move(endpoints);
    held.version = ++versions_;
    due_again_.insert(id);
  }
} catch (const Error& error) {
  engine::log_info(error.what());  // It is out of descriptors, which must still be reported.
}

std::uint64_t Leases::check_descriptors() {
  const std::uint64_t limit = engine::reached_descriptor_limit();
  if (limit != 0 && !std::exchange(warned_of_descriptors_, true)) {
    engine::log_warning("nobody new can join: " + engine::error_text(EMFILE));
  }
  return limit;
}

// Reports `only` those members, or all. Gives those that must enrol again.
std::vector<control::MemberId> Leases::report(const std::set<control::MemberId>* only) {
  const std::uint64_t descriptor_limit = check_descriptors();
  control::Reports reports;
  std::unique_lock lock(mutex_);
  const auto add = [&](Held& held) {
    control::Counters& counters = held.enrolment.member.counters = held.meter();
    counters.descriptor_limit = descriptor_limit;
    reports[held.enrolment.member.id] = counters;
  };
  if (only == nullptr) {
    for (auto& [id, held] : held_) add(held);
  } else {
    for (const control::MemberId id : *only) {
      if (const auto held = held_.find(id); held != held_.end()) add(held->second);
    }
  }
  lock.unlock();
  std::vector<control::MemberId> unknown;
  try {
    if (!reports.empty()) unknown = control_.report(reports);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::denied) throw;
    for (const auto& [id, counters] : reports) unknown.push_back(id);  // To learn which are expelled.
  }
  return unknown;
}

bool Leases::renew() {
  follow_addresses();
  std::exception_ptr refusal;  // One member's must not keep the others out.
  interval_ = {};              // If this round fails, the next is not skipped.
  for (const control::MemberId id : report(nullptr)) due_again_.insert(id);
  interval_ = control_.report_interval();
  const Time next_report = Clock::now() + control::kReportInterval;
  for (const control::MemberId id : std::vector(due_again_.begin(), due_again_.end())) {
    if (Clock::now() > next_report && !refusal) return false;  // Or those that are back would expire.
    try {
      enrol_again(id);
      due_again_.erase(id);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::unreachable) throw;
      if (error.code() == ErrorCode::denied) {
        refused_since_ = std::min(refused_since_, Clock::now());
        if (error.cause() == ErrorCause::no_right || Clock::now() - refused_since_ > kRenewalLimit)
          expel(id, error);
      }
      if (due_again_.contains(id)) refusal = std::current_exception();
    }
  }
  if (refusal) std::rethrow_exception(refusal);
  refused_since_ = kNever;
  return true;
}

}  // namespace framecast::pipeline
