#pragma once

#include <condition_variable>
#include <mutex>

#include "control/key_policy.hpp"
#include "control/registry.hpp"
#include "engine/host.hpp"

namespace framecast::test {

/// A stand-in for the daemon and its gRPC: the real registry, called directly.
class InProcessControl final : public control::Control {
 public:
  /// A member whose name ends so is given all that a member needs, but a wrong ticket.
  static constexpr const char* kStranger = "stranger";
  /// One whose name ends so is of a second client, whose rights `revoke` takes away.
  static constexpr const char* kVisitor = "visitor";

  explicit InProcessControl(const control::Network& network = {})
      : registry_(
            [this](const std::string&, control::MemberId) {
              ++changes_;
              changed_.notify_all();
            },
            network) {}

  [[nodiscard]] engine::Address address() const override { return {INADDR_LOOPBACK, 1}; }

  [[nodiscard]] std::string name() const override { return "the test's registry"; }

  control::Admission enrol(const control::Enrolment& enrolment) override {
    const std::lock_guard lock(mutex_);
    control::Enrolment given = enrolment;
    if (one_group_ && given.description && !given.grant) {
      given.grant = {engine::random_id(), engine::random_id(), {0xEFC00000, 0}, {0xEFC00001, 7462}};
    }
    const std::string client = given.member.name.ends_with(kVisitor) ? kVisitor : "user";
    if (!access_.allows(client, control::Right::subscribe, given.stream))
      throw Error(ErrorCode::denied, "the visitor has no right", ErrorCause::no_right);
    if (!given.description && withholds_keys_)
      throw Error(ErrorCode::unreachable, "the registry is out of reach");
    const control::KeyPolicy policy(access_, {.tls = seals_});
    policy.apply(given);
    control::Admission admission = registry_.enrol(given, Clock::now());
    for (auto& [publisher, grant] : admission.grants) {
      given.description ? policy.tailor_for_publisher(grant, given.stream)
                        : control::KeyPolicy::tailor_for_subscriber(grant, given.stream, client);
      if (given.member.name.ends_with(kStranger)) grant.ticket ^= 1U;
    }
    return admission;
  }

  void leave(control::MemberId member) override {
    const std::lock_guard lock(mutex_);
    registry_.leave(member);
  }

  std::vector<control::MemberId> report(const control::Reports& reports) override {
    const std::lock_guard lock(mutex_);
    return registry_.report(reports, Clock::now());
  }

  std::vector<control::Stream> list(const std::string& name) override {
    const std::lock_guard lock(mutex_);
    std::vector<control::Stream> streams;
    for (const std::string& each : registry_.names(name))
      std::ranges::move(registry_.list(each), std::back_inserter(streams));
    return streams;
  }

  void watch(const std::string& name, const std::stop_token& stop, const Watcher& watcher) override {
    for (std::uint64_t seen = 0;;) {
      std::unique_lock lock(mutex_);
      if (!changed_.wait(lock, stop, [&] { return changes_ != seen; })) return;
      seen = changes_;
      control::Stream stream = registry_.view(name);
      for (control::Member& publisher : stream.publishers) {
        std::erase_if(publisher.endpoints, [&](const control::Endpoint& endpoint) {
          return hides_local_ && endpoint.transport == Transport::local;
        });
      }
      changed_.wait(lock, stop, [&] {
        return !holds_word_ || stream.publishers.empty() || stream.publishers[0].endpoints.empty();
      });
      lock.unlock();
      if (watcher(stream)) return;
    }
  }

  /// From now on, subscribers choose a transport as if they were on another host.
  void hide_local() {
    const std::lock_guard lock(mutex_);
    hides_local_ = true;
  }

  /// While this is on, word of a publisher that can be joined is on its way, and does not arrive.
  void hold_word(bool held) {
    const std::lock_guard lock(mutex_);
    holds_word_ = held;
    changed_.notify_all();
  }

  /// From now on every publisher gets the same groups, as two daemons might give out.
  void use_one_group() {
    const std::lock_guard lock(mutex_);
    one_group_ = true;
  }

  /// From now on, as a daemon with TLS.
  void seal() {
    const std::lock_guard lock(mutex_);
    seals_ = true;
  }

  /// As when a daemon reloads its settings, and a client's token is new.
  void change_audience() {
    const std::lock_guard lock(mutex_);
    access_.clients.front().token += "x";
    registry_.recall(true);
  }

  /// Likewise, and the visitor is gone.
  void revoke() {
    const std::lock_guard lock(mutex_);
    access_.clients.resize(1);
    registry_.recall(true);
  }

  /// While this is on, subscribers cannot enrol, and so get no key.
  void withhold_keys(bool withheld) {
    const std::lock_guard lock(mutex_);
    withholds_keys_ = withheld;
  }

  /// As a restart of the daemon does.
  void forget_everything() {
    const std::lock_guard lock(mutex_);
    registry_.expire(kNever);
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool hides_local_ = false;
  bool holds_word_ = false;
  bool one_group_ = false;
  bool seals_ = false;
  bool withholds_keys_ = false;
  control::Access access_{{{.name = "user", .publish = {"*"}, .subscribe = {"*"}},
                           {.name = kVisitor, .publish = {"*"}, .subscribe = {"*"}}}};
  std::uint64_t changes_ = 1;
  control::Registry registry_;
};

}  // namespace framecast::test
