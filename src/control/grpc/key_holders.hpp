#pragma once

#include <set>

#include "control/grpc/key_boxes.hpp"
#include "etcd/record.pb.h"

namespace framecast::control {

/// The daemons that have TLS, as one of them sees them in etcd, and so who gets a box of each sealed grant.
class KeyHolders : Immovable {
 public:
  void set_policy(std::uint64_t digest) { policy_ = digest; }
  /// This daemon's own entry. Empty while it has no TLS.
  [[nodiscard]] std::string entry() const {
    etcd::Daemon own;
    own.set_public_key(boxes_.public_key());
    own.set_policy(policy_.value_or(0));
    return policy_ ? own.SerializeAsString() : std::string();
  }

  /// Takes an entry that etcd reports, or with no value has lost. Returns whether sealed grants need new
  /// boxes, or keys.
  bool apply(const std::string& key, const std::optional<std::string>& value) {
    etcd::Daemon daemon;
    if (!value || !daemon.ParseFromString(*value)) return others_.erase(key) > 0;
    const Other other{daemon.public_key(), daemon.policy()};
    return other.public_key != boxes_.public_key() && std::exchange(others_[key], other) != other;
  }
  [[nodiscard]] std::vector<std::string> entry_keys() const {
    std::vector<std::string> keys;
    keys.reserve(others_.size());
    for (const auto& [key, other] : others_) keys.push_back(key);
    return keys;
  }

  /// A daemon with other settings may give a key to a client that this one denies. So while there is one, all
  /// use the same digest of their policies in place of a stream's own audience, and keys change again after.
  [[nodiscard]] std::uint64_t audience(std::uint64_t own) const {
    std::set<std::uint64_t> policies{policy_.value_or(0)};
    for (const auto& [key, other] : others_) policies.insert(other.policy);
    return policies.size() == 1 ? own : std::accumulate(policies.begin(), policies.end(), std::uint64_t{0});
  }

  /// Moves the secrets of the record's grant into boxes.
  void hide(const Enrolment& enrolment, etcd::Record& record) const {
    if (!enrolment.grant || !enrolment.grant->sealed()) return;
    v1::Grant& grant = *record.mutable_enrolment()->mutable_grant();
    grant.clear_keys();
    grant.clear_ticket();
    grant.clear_audience();
    record.set_writer(boxes_.public_key());
    const auto add = [&](const std::string& reader) {
      etcd::Box& box = *record.add_boxes();
      box.set_reader(reader);
      box.set_content(boxes_.close(*enrolment.grant, enrolment.member.id, reader));
    };
    add(boxes_.public_key());
    for (const auto& [key, other] : others_) add(other.public_key);
  }

  /// The reverse, if the record has a box for this daemon.
  void reveal(const etcd::Record& record, Enrolment& enrolment) const {
    for (const etcd::Box& box : record.boxes()) {
      if (enrolment.grant && enrolment.grant->sealed() && box.reader() == boxes_.public_key())
        boxes_.open(box.content(), enrolment.member.id, record.writer(), *enrolment.grant);
    }
  }

 private:
  struct Other {
    std::string public_key;
    std::uint64_t policy = 0;

    bool operator==(const Other&) const = default;
  };

  KeyBoxes boxes_;
  std::optional<std::uint64_t> policy_;
  std::map<std::string, Other> others_;  // By the key of its entry.
};

}  // namespace framecast::control
