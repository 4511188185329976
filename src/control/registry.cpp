#include "control/registry.hpp"

#include <algorithm>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::control {
namespace {

using engine::fail;
using engine::quote;

// 239.192.0.0/14 is for an organisation's own use (RFC 2365), and no two of its addresses share a MAC
// address. A publisher takes two: an even one for rdma, and the next for udp.
constexpr std::uint32_t kFirstGroup = 0xEFC00000;
constexpr std::uint32_t kGroupPairs = 1U << 17U;
constexpr std::uint16_t kUdpGroupPort = 7462;
static_assert(limits::kStreams <= kGroupPairs / 2, "a random group must usually be free");
constexpr std::size_t kMostEndpoints = 64;
// A subscriber that has not reported for this long may be dead, and no publisher waits for it.
constexpr Duration kLively = 2 * kReportInterval;

void check_counters(const Counters& counters) {
  check_text("a member's name", counters.held_back_by, limits::kNameBytes);
  check_limit("the number of transports", counters.transports.size(), kMostEndpoints);
}

}  // namespace

void Registry::check(const Enrolment& enrolment) const {
  const Member& member = enrolment.member;
  check_record_name(enrolment.stream);
  for (const std::string* text : {&member.name, &member.host, &member.network}) {
    check_text("a member's name", *text, limits::kNameBytes);
  }
  check_limit("the number of endpoints", member.endpoints.size(), kMostEndpoints);
  check_counters(member.counters);
  if (enrolment.description) check_description(*enrolment.description);

  const auto stream = streams_.find(enrolment.stream);
  const bool known =
      stream != streams_.end() &&
      (enrolment.description ? stream->second.publishers : stream->second.subscribers).contains(member.id);
  if (member.id == 0 || (!known && leases_.contains(member.id))) {
    fail(ErrorCode::invalid_argument, "the member id {} is zero or taken", member.id);
  }
  if (!known && leases_.size() >= limits::kMembers) {
    fail(ErrorCode::exhausted, "the daemon has its limit of {} publishers and subscribers", limits::kMembers);
  }
  if (enrolment.description && !known && groups_.size() >= limits::kStreams) {
    fail(ErrorCode::exhausted, "the daemon has its limit of {} publishers", limits::kStreams);
  }
  if (stream == streams_.end()) {
    if (streams_.size() < limits::kStreams) return;
    fail(ErrorCode::exhausted, "the daemon has its limit of {} streams", limits::kStreams);
  }
  const Record& record = stream->second;
  if (!enrolment.description || !record.description) return;
  if (!same_frames(*record.description, *enrolment.description)) {
    fail(ErrorCode::conflict,
         "the frame description ({}) conflicts with that of stream {} ({}); use another name",
         to_string(*enrolment.description), quote(enrolment.stream), to_string(*record.description));
  }
  if (!known && record.publishers.size() >= limits::kPublishers) {
    fail(ErrorCode::exhausted, "stream {} has its limit of {} publishers", quote(enrolment.stream),
         limits::kPublishers);
  }
}

Admission Registry::enrol(const Enrolment& enrolment, Time now) {
  check(enrolment);
  Record& record = streams_[enrolment.stream];
  const Member& member = enrolment.member;
  leases_[member.id] = {enrolment.stream, now + kLease};
  if (!enrolment.description) {
    record.subscribers[member.id] = member;
    return {record.grants};
  }
  if (!record.grants.contains(member.id)) {
    // After a restart, the publisher's packets already carry a grant.
    const Grant grant = enrolment.grant ? *enrolment.grant : new_grant();
    record.grants[member.id] = grant;
    groups_.insert(grant.rdma_group.ip);
  }
  if (!record.description) record.description = enrolment.description;
  record.publishers[member.id] = member;
  observer_(enrolment.stream);
  const auto waiting = std::ranges::count_if(record.subscribers, [&](const auto& subscriber) {
    return leases_.at(subscriber.first).expiry - kLease + kLively > now;
  });
  return {{*record.grants.find(member.id)}, static_cast<std::uint32_t>(waiting)};
}

// Random, so that two daemons on one network, or one that restarts, seldom choose the same group.
Grant Registry::new_grant() {
  std::uint32_t group = 0;
  do {
    group = kFirstGroup + 2 * static_cast<std::uint32_t>(engine::random_id() % kGroupPairs);
  } while (groups_.contains(group));
  return {engine::random_id(), engine::random_id(), {group, 0}, {group + 1, kUdpGroupPort}};
}

void Registry::leave(MemberId member) {
  const auto lease = leases_.extract(member);
  if (lease.empty()) return;
  const std::string& name = lease.mapped().stream;
  Record& record = streams_.at(name);
  record.subscribers.erase(member);
  const bool published = record.publishers.erase(member) > 0;
  if (record.publishers.empty()) record.description.reset();
  if (published) groups_.erase(groups_.find(record.grants.extract(member).mapped().rdma_group.ip));
  if (record.publishers.empty() && record.subscribers.empty()) streams_.erase(name);
  if (published) observer_(name);
}

std::vector<MemberId> Registry::report(const Reports& reports, Time now) {
  std::vector<MemberId> unknown;
  for (const auto& [id, counters] : reports) {
    const auto lease = leases_.find(id);
    if (lease == leases_.end()) {
      unknown.push_back(id);
      continue;
    }
    check_counters(counters);
    lease->second.expiry = now + kLease;
    Record& record = streams_.at(lease->second.stream);
    (record.publishers.contains(id) ? record.publishers : record.subscribers).at(id).counters = counters;
  }
  return unknown;
}

void Registry::expire(Time now) {
  std::vector<MemberId> expired;
  for (const auto& [id, lease] : leases_) {
    if (lease.expiry <= now) expired.push_back(id);
  }
  for (const MemberId id : expired) leave(id);
}

Stream Registry::view(const std::string& name) const {
  Stream stream{.name = name};
  if (const auto found = streams_.find(name); found != streams_.end()) {
    stream.description = found->second.description;
    for (const auto& [id, member] : found->second.publishers) stream.publishers.push_back(member);
  }
  return stream;
}

std::vector<Stream> Registry::list(const std::string& name) const {
  std::vector<Stream> streams;
  auto [entry, end] = name.empty() ? std::pair(streams_.begin(), streams_.end()) : streams_.equal_range(name);
  for (; entry != end; ++entry) {
    Stream& stream = streams.emplace_back(view(entry->first));
    for (const auto& [id, member] : entry->second.subscribers) stream.subscribers.push_back(member);
  }
  return streams;
}

}  // namespace framecast::control
