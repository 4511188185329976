// Each daemon's registry mirrors etcd, and changes only as etcd reports changes. A member's keys hang on the
// etcd lease of the daemon that it reports to, and outlast that daemon for long enough to move to another.
//
//   PREFIX members/STREAM publisher ID    a Record
//   PREFIX members/STREAM subscriber ID   a Record
//   PREFIX members/ daemon ID             a Daemon, for each that has TLS
//   PREFIX groups/ADDRESS                 nothing: it exists while a grant starts at that group
#include "control/grpc/etcd_store.hpp"

#include <google/protobuf/util/message_differencer.h>

#include <condition_variable>
#include <thread>

#include "control/grpc/convert.hpp"
#include "control/grpc/etcd.hpp"
#include "control/grpc/key_holders.hpp"
#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "engine/log.hpp"
#include "etcd/record.pb.h"

namespace framecast::control {
namespace {

constexpr Duration kDaemonLease = 2 * kLease;
constexpr Duration kChangeLimit = std::chrono::seconds(3);
constexpr Duration kConflictPause = std::chrono::milliseconds(20);
constexpr Duration kReconnectPause = std::chrono::milliseconds(100);
constexpr std::size_t kMaxErasures = 64;  // etcd takes 128 operations in a transaction.

class EtcdStore final : public Store {
 public:
  EtcdStore(const EtcdOptions& options, const Network& network, Registry::Journal journal)
      : Store(network, std::move(journal)),
        etcd_(dial_servers(options.endpoints, options.tls, options.in_the_clear)),
        members_(options.prefix + "members/"),
        groups_(options.prefix + "groups/") {
    Lock held = lock();
    set_outage(std::string(kOutage));
    follower_ = std::jthread([this](const std::stop_token& stop) { follow(stop); });
    renewer_ = std::jthread([this](const std::stop_token& stop) { renew(stop); });
    changed_.wait_for(held, kChangeLimit, [&] { return revision_ != 0; });
  }

  [[nodiscard]] bool shared() const override { return true; }

  void set_policy(std::uint64_t digest) override {
    const Lock held = lock();
    holders_.set_policy(digest);
    announce_soon_ = true;
    ticks_.notify_all();
  }

  Admission enrol(const Enrolment& enrolment) override {
    const Time deadline = Clock::now() + kChangeLimit;
    Lock held = lock();
    while (!try_to_put(held, enrolment)) {
      if (Clock::now() > deadline)
        engine::fail(ErrorCode::unreachable, "too many publishers are opening at once");
    }
    registry().report({{enrolment.member.id, enrolment.member.counters}}, Clock::now(), enrolment.owner);
    return registry().admit(among_daemons(enrolment), Clock::now());
  }

  // A member that hangs up here may have moved to another daemon.
  void leave(MemberId member, const std::string& owner, Parting parting) override {
    Lock held = lock();
    if (registry().owns(owner, member) && (parting == Parting::left || is_ours(member)))
      erase(held, {&member, 1}, parting == Parting::left ? "left" : "hung up");
  }

  // Another daemon's member is told to enrol again, which moves it here.
  std::vector<MemberId> report(const Reports& reports, const std::string& owner) override {
    const Lock held = lock();
    Reports ours = reports;
    std::erase_if(ours, [&](const auto& entry) { return !is_ours(entry.first); });
    std::vector<MemberId> unknown = registry().report(ours, Clock::now(), owner);
    for (const auto& [id, counters] : reports) {
      if (!ours.contains(id)) unknown.push_back(id);
    }
    return unknown;
  }

  void expire() override {
    Lock held = lock();
    const std::vector<MemberId> expired = registry().expired(Clock::now());
    if (!expired.empty())
      erase(held, std::span(expired).first(std::min(expired.size(), kMaxErasures)), "fell silent");
  }

 private:
  struct Stored {
    std::string key;
    etcd::Record record;
    Etcd::Lease lease;
    Etcd::Revision revision;
    const char* parting = "went from etcd";
  };

  // These need the lock. Those that take it let it go while they wait.

  [[nodiscard]] bool is_ours(MemberId member) const {
    const auto found = stored_.find(member);
    return found != stored_.end() && found->second.lease == lease_;
  }

  [[nodiscard]] Enrolment among_daemons(Enrolment enrolment) const {
    enrolment.audience = holders_.audience(enrolment.audience);
    return enrolment;
  }

  [[nodiscard]] std::string group_key(const v1::Grant& grant) const {
    return fmt::format("{}{:08x}", groups_, grant.rdma_group().ipv4());
  }

  // Returns once the mirror shows the changes. False means that it was behind, and has had time to catch up.
  bool commit(Lock& held, const std::vector<Etcd::Unchanged>& conditions,
              const std::vector<Etcd::Entry>& changes, const std::function<bool(Etcd::Revision)>& shows) {
    const Etcd::Revision before = revision_;
    held.unlock();
    const std::optional<Etcd::Revision> committed = etcd_.commit(conditions, changes);
    held.lock();
    if (!committed) {
      changed_.wait_for(held, kConflictPause, [&] { return revision_ != before; });
    } else if (!changed_.wait_for(held, kChangeLimit, [&] { return shows(*committed); })) {
      throw Error(ErrorCode::unreachable, fmt::format("{}: it does not report its changes", kOutage),
                  ErrorCause::no_etcd);
    }
    return committed.has_value();
  }

  bool try_to_put(Lock& held, const Enrolment& enrolment) {
    const MemberId id = enrolment.member.id;
    etcd::Record record;
    const Enrolment approved = registry().approve(among_daemons(enrolment));
    registry().end_recall(id);
    pack(approved, *record.mutable_enrolment());
    holders_.hide(approved, record);
    // Counters stay out of etcd, but for the delivery, which never changes.
    auto& counters = *record.mutable_enrolment()->mutable_member()->mutable_counters();
    const auto delivery = counters.delivery();
    counters.Clear();
    counters.set_delivery(delivery);
    record.set_owner(enrolment.owner);
    if (is_ours(id) && google::protobuf::util::MessageDifferencer::Equals(record, stored_.at(id).record))
      return true;

    const std::string kind = fmt::format("{}{} {} ", members_, enrolment.stream,
                                         enrolment.description ? "publisher" : "subscriber");
    std::vector<Etcd::Entry> changes{
        {fmt::format("{}{:016x}", kind, id), record.SerializeAsString(), lease_}};
    std::vector<Etcd::Unchanged> conditions;
    if (enrolment.description) {
      changes.push_back({group_key(record.enrolment().grant()), "", lease_});
      // A newcomer was judged by the publishers, and the groups, that the mirror knows.
      if (!stored_.contains(id)) conditions.push_back({kind, revision_});
      if (!stored_.contains(id) && !enrolment.grant) {
        const std::string& key = changes.back().key;
        conditions.push_back({key, 0});
        conditions.push_back({key.substr(0, key.size() - 2), revision_});  // A grant lies within one /24.
      }
    }
    return commit(held, conditions, changes,
                  [&](Etcd::Revision committed) { return revision_ >= committed; });
  }

  // Does nothing if one of them has just been put again. Those that have still expired get another turn.
  void erase(Lock& held, std::span<const MemberId> members, const char* why) {
    std::vector<Etcd::Unchanged> conditions;
    std::set<std::string> keys;
    for (const MemberId member : members) {
      Stored& stored = stored_.at(member);
      stored.parting = why;
      conditions.push_back({stored.key, stored.revision});
      keys.insert(stored.key);
      if (!stored.record.enrolment().has_grant()) continue;
      conditions.push_back({group_key(stored.record.enrolment().grant()), revision_});
      keys.insert(conditions.back().prefix);
    }
    std::vector<Etcd::Entry> changes;
    changes.reserve(keys.size());
    for (const std::string& key : keys) changes.push_back({key});
    commit(held, conditions, changes, [&](Etcd::Revision committed) {
      return revision_ >= committed || !stored_.contains(members.back());
    });
  }

  void apply(const Etcd::Entry& entry) try {
    if (entry.key.starts_with(daemons_)) {
      if (entry.key == own_key_) announced_ = entry.value.value_or("");
      if (holders_.apply(entry.key, entry.value)) registry_as_it_is().recall(false);
      return;
    }
    const MemberId id = std::strtoull(entry.key.c_str() + entry.key.rfind(' ') + 1, nullptr, 16);
    if (!entry.value) {
      const auto found = stored_.find(id);
      if (found == stored_.end() || found->second.key != entry.key) return;
      registry_as_it_is().leave(id, found->second.parting);
      stored_.erase(found);
      return;
    }
    etcd::Record record;
    if (!record.ParseFromString(*entry.value) || id == 0 || record.enrolment().member().id() != id) {
      engine::fail(ErrorCode::invalid_argument, "it is not a member's record");
    }
    Enrolment enrolment = unpack(record.enrolment());
    if (!enrolment.grant) enrolment.description.reset();
    check_limit("the number of groups for stripes", enrolment.grant.value_or(Grant()).stripe_groups,
                kMaxStripeGroups);
    enrolment.owner = record.owner();
    holders_.reveal(record, enrolment);
    stored_.insert_or_assign(id, Stored{entry.key, std::move(record), entry.lease, entry.revision});
    registry_as_it_is().put(enrolment, Clock::now(), entry.lease == lease_ ? Clock::now() + kLease : kNever);
  } catch (const Error& error) {
    engine::log_warning(fmt::format("passed over {} in etcd: {}", engine::quote(entry.key), error.what()));
  }

  void start_from(const std::vector<Etcd::Entry>& entries) {
    std::set<std::string_view> present;
    for (const Etcd::Entry& entry : entries) present.insert(entry.key);
    std::vector<Etcd::Entry> gone;
    for (const auto& [id, stored] : stored_) {
      if (!present.contains(stored.key)) gone.push_back({stored.key});
    }
    for (const std::string& key : holders_.entry_keys()) {
      if (!present.contains(key)) gone.push_back({key});
    }
    announced_.clear();
    for (const Etcd::Entry& entry : gone) apply(entry);
    for (const Etcd::Entry& entry : entries) apply(entry);
  }

  // The two threads' own.

  [[noreturn]] void mirror(const std::stop_token& broken, bool& failing) {
    Lock held = lock();
    Etcd::Lease lease = lease_;
    held.unlock();
    if (lease == 0 || !etcd_.renew(lease)) lease = etcd_.grant(kDaemonLease);
    const auto [entries, revision] = etcd_.read(members_);
    held.lock();
    lease_ = lease;
    revision_ = revision;
    start_from(entries);
    set_outage({});
    changed_.notify_all();
    held.unlock();
    if (std::exchange(failing, false)) engine::log_warning("etcd answers again");
    etcd_.follow(members_, revision, broken, [this](const std::vector<Etcd::Entry>& changes) {
      const Lock inner = lock();
      for (const Etcd::Entry& change : changes) {
        apply(change);
        revision_ = change.revision;
      }
      changed_.notify_all();
    });
  }

  void follow(const std::stop_token& stop) {
    for (bool failing = false; !stop.stop_requested(); etcd_.move_on()) {
      std::stop_source broken;
      const std::stop_callback end(stop, [&] { broken.request_stop(); });
      Lock held = lock();
      broken_ = broken;
      held.unlock();
      try {
        mirror(broken.get_token(), failing);
      } catch (const Error& error) {
        if (stop.stop_requested()) return;
        if (!std::exchange(failing, true)) {
          engine::log_warning(fmt::format("{}; frames still flow, but nobody can join here", error.what()));
        }
        held.lock();
        set_outage(error.what());
        changed_.wait_for(held, stop, kReconnectPause, [] { return false; });
      }
    }
  }

  // A watch on an etcd that has frozen, or is cut off, stays quiet. This is what finds out.
  void renew(const std::stop_token& stop) {
    for (;;) {
      Lock held = lock();
      ticks_.wait_for(held, stop, kReportInterval, [&] { return std::exchange(announce_soon_, false); });
      if (stop.stop_requested()) return;
      const Etcd::Lease lease = lease_;
      const std::stop_source broken = broken_;
      const std::string entry = holders_.entry();
      const bool announces = entry != announced_;
      held.unlock();
      try {
        if (!outage().empty()) continue;
        if (etcd_.renew(lease)) {
          if (announces) etcd_.commit({}, {{own_key_, entry, lease}});
          continue;
        }
      } catch (const Error& error) {
        engine::log_info(error.what());
      }
      broken.request_stop();
    }
  }

  Etcd etcd_;
  std::string members_;
  std::string groups_;
  std::string daemons_ = members_ + " daemon ";
  std::string own_key_ = fmt::format("{}{:016x}", daemons_, engine::random_id());

  // Under the lock.
  std::unordered_map<MemberId, Stored> stored_;
  KeyHolders holders_;
  std::string announced_;  // This daemon's entry, as etcd has it.
  bool announce_soon_ = false;
  Etcd::Lease lease_ = 0;
  Etcd::Revision revision_ = 0;
  std::stop_source broken_;
  std::condition_variable_any changed_;
  std::condition_variable_any ticks_;

  std::jthread follower_;
  std::jthread renewer_;
};

}  // namespace

std::shared_ptr<Store> open_etcd_store(const EtcdOptions& options, const Network& network,
                                       Registry::Journal journal) {
  return std::make_shared<EtcdStore>(options, network, std::move(journal));
}

}  // namespace framecast::control
