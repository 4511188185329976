#pragma once

#include <mutex>

#include "control/registry.hpp"

namespace framecast::control {

/// Where a server keeps its members: by default, in its own memory alone. Thread-safe. During an outage,
/// all that reads or changes the registry throws `unreachable`.
class Store : Immovable {
 public:
  using Lock = std::unique_lock<std::mutex>;
  enum class Parting : std::uint8_t { left, hung_up };

  explicit Store(const Network& network = {}, Registry::Journal journal = {});
  virtual ~Store() = default;

  /// Whether `enrol`, `leave` and `expire` wait for a network.
  [[nodiscard]] virtual bool shared() const { return false; }
  virtual Admission enrol(const Enrolment& enrolment);
  virtual void leave(MemberId member, const std::string& owner, Parting parting);
  virtual std::vector<MemberId> report(const Reports& reports, const std::string& owner);
  virtual void expire();
  /// Says that the daemon has TLS, and gives the digest of its `KeyPolicy`.
  virtual void set_policy(std::uint64_t /*digest*/) {}
  /// For a daemon that has new settings: as `Registry::expel`, and it recalls the rest. It works in an outage
  /// too.
  std::map<MemberId, std::string> review(const Registry::MayStay& may_stay);

  /// Those of `Control::list`. Other calls go on between one stream and the next.
  void for_each(const std::string& name, const std::function<void(Stream&&)>& visit);
  /// Why it cannot answer. Empty while it can.
  std::string outage();

  Lock lock() { return Lock(mutex_); }
  // These need the lock. The observer is called with it.
  void observe(Registry::Observer observer) { observer_ = std::move(observer); }
  Registry& registry();

 protected:
  /// These need the lock.
  void set_outage(std::string why) { outage_ = std::move(why); }
  Registry& registry_as_it_is() { return registry_; }

 private:
  std::mutex mutex_;
  Registry::Observer observer_;
  Registry registry_;
  std::string outage_;
};

}  // namespace framecast::control
