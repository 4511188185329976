#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "control/control.hpp"
#include "engine/net/interface.hpp"

namespace framecast::pipeline {

/// Keeps a client's members in the registry, from a thread of its own: reports their counters, and enrols
/// them again when the registry has forgotten them. Thread-safe.
class Leases : Immovable {
 public:
  using Meter = std::function<control::Counters()>;
  struct Hooks {
    /// Told the host's interfaces each second, it gives a publisher's endpoints.
    std::function<std::vector<control::Endpoint>(const std::vector<engine::Interface>&)> locate{};
    /// Told the answer each time that the member has had to enrol again.
    std::function<void(const control::Admission&)> readmitted{};
    /// Told why, if it has lost its right. It is then held no more.
    std::function<void(const Error&)> expelled{};
  };

  explicit Leases(control::Control& control);

  /// Enrols a member, or updates it. `meter` and `hooks` are called until `drop` returns. Blocks; throws.
  control::Admission hold(control::Enrolment enrolment, Meter meter, Hooks hooks);
  /// Blocks briefly. Does nothing for a member that `hold` has not seen.
  void drop(control::MemberId member) noexcept;
  /// Reports this member's counters without waiting for the next round.
  void report_soon(control::MemberId member);
  /// When a report was last so late that new publishers may not have waited for this client's subscribers.
  [[nodiscard]] Time lapsed_at() const;
  /// Enrols this client's publishers of `stream` again, in case the registry has just changed hands. Blocks;
  /// throws.
  void recall_publishers(const std::string& stream);

 private:
  struct Held {
    control::Enrolment enrolment;
    Meter meter;
    Hooks hooks;
    std::uint64_t version = 0;
  };

  void run(const std::stop_token& stop);
  bool may_skip_round(Time reported_at);
  void check_pace(Duration until_next);
  /// Returns false if it has had to leave some members for another round.
  bool renew();
  std::vector<control::MemberId> report(const std::set<control::MemberId>* only);
  void follow_addresses();
  std::uint64_t check_descriptors();
  void expel(control::MemberId member, const Error& why);
  void enrol_again(control::MemberId member);

  control::Control& control_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::map<control::MemberId, Held> held_;
  std::set<std::pair<std::string, control::MemberId>> publishers_;  // Of those, with their streams.
  std::set<control::MemberId> known_;  // Also those whose enrolment failed, as it may have half happened.
  std::uint64_t versions_ = 0;
  std::set<control::MemberId> urgent_;
  bool enrolled_ =
      false;  // Since the last round. A new lease is short, however seldom the daemon asks for reports.
  std::set<control::MemberId> due_again_;  // The thread's. They must enrol again, until that succeeds.
  Duration interval_{};                    // The thread's. For so long, the last round's report stands.
  Time refused_since_ = kNever;            // The thread's.
  bool warned_of_descriptors_ = false;
  std::atomic<Time> due_ = Clock::now();  // When the thread should next pass `check_pace`.
  std::atomic<Time> lapsed_at_{};
  std::jthread thread_;
};

}  // namespace framecast::pipeline
