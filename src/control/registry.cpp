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

constexpr std::size_t kMaxEndpoints = 64;
constexpr std::size_t kMaxLags = 8 * limits::kSubscribers;
// A subscriber that has not reported for this long may be dead, and no publisher waits for it.
constexpr Duration kLively = 2 * kReportInterval;

// The daemon's work grows with the reports, and hardly with the members in each.
constexpr std::uint64_t kReportsPerInterval = 4000;
constexpr std::uint64_t kClientWeight = 1U << 20U;

void check_counters(const Counters& counters) {
  check_limit("the number of holders", counters.holders.size(), kMaxLags);
  for (const std::string& name : counters.holders) check_text("a member's name", name, limits::kNameBytes);
  check_limit("the number of paths", counters.paths.size(), kMaxEndpoints);
  for (const Path& path : counters.paths)
    check_text("an interface's name", path.interface, limits::kNameBytes);
  check_limit("the number of lags", counters.lags.size(), kMaxLags);
  check_limit("the number of forwarders", counters.forwarders.size(), kMaxLags);
}

Counters stamped(Counters counters, Time now) {
  counters.reported_ns = std::max<std::int64_t>(std::chrono::nanoseconds(now.time_since_epoch()).count(), 1);
  return counters;
}

void give_new_key(Grant& grant, std::uint64_t audience) {
  const std::uint32_t old = grant.key_id;
  while (grant.key_id == 0 || grant.key_id == old)
    grant.key_id = static_cast<std::uint32_t>(engine::random_id());
  grant.keys = {{grant.key_id, engine::random_secret()}};
  grant.audience = audience;
}

}  // namespace

std::vector<Invitation> Registry::Record::invitations_to(MemberId publisher) const {
  std::vector<Invitation> found;
  for (const MemberId id : inviters) {
    std::ranges::copy_if(subscribers.at(id).invitations, std::back_inserter(found),
                         [&](const Invitation& one) { return one.publisher == publisher; });
  }
  return found;
}

bool Registry::has(const Enrolment& enrolment) const {
  const auto stream = streams_.find(enrolment.stream);
  return stream != streams_.end() && owns(enrolment.owner, enrolment.member.id) &&
         (enrolment.description ? stream->second.publishers : stream->second.subscribers)
             .contains(enrolment.member.id);
}

bool Registry::owns(const std::string& owner, MemberId member) const {
  const auto lease = leases_.find(member);
  return lease != leases_.end() && lease->second.owner == owner;
}

void Registry::check(const Enrolment& enrolment) const {
  const Member& member = enrolment.member;
  check_record_name(enrolment.stream);
  if (enrolment.description && is_pattern(enrolment.stream)) check_stream_name(enrolment.stream);
  for (const std::string* text : {&member.name, &member.host, &member.network}) {
    check_text("a member's name", *text, limits::kNameBytes);
  }
  check_limit("the number of endpoints", member.endpoints.size(), kMaxEndpoints);
  for (const Endpoint& endpoint : member.endpoints) {
    check_limit("the number of an endpoint's alternatives", endpoint.alternatives.size(), kMaxAlternatives);
    check_limit("the number of an endpoint's rails", endpoint.rails.size(), kMaxRails);
  }
  check_limit("the number of groups for stripes",
              std::max(enrolment.stripe_groups, enrolment.grant.value_or(Grant()).stripe_groups),
              kMaxStripeGroups);
  check_limit("the number of invitations", member.invitations.size(),
              enrolment.description ? 0 : limits::kPublishers);
  check_counters(member.counters);
  if (enrolment.description) check_description(*enrolment.description);

  const auto stream = streams_.find(enrolment.stream);
  const bool known = has(enrolment);
  if (member.id == 0 || (!known && leases_.contains(member.id))) {
    fail(ErrorCode::invalid_argument, "the member id {} is zero or taken", member.id);
  }
  if (!known && leases_.size() >= limits::kMembers) {
    fail(ErrorCode::exhausted, "the daemon has its limit of {} publishers and subscribers", limits::kMembers);
  }
  if (enrolment.description && !known && publishers_ >= limits::kStreams) {
    fail(ErrorCode::exhausted, "the daemon has its limit of {} publishers", limits::kStreams);
  }
  if (stream == streams_.end()) {
    if (streams_.size() < limits::kStreams) return;
    fail(ErrorCode::exhausted, "the daemon has its limit of {} streams", limits::kStreams);
  }
  const Record& record = stream->second;
  if (!enrolment.description) return;
  for (const auto& [id, other] : record.publishers) {
    if (!other.description || same_frames(*other.description, *enrolment.description) ||
        member.shares_process(other))
      continue;
    fail(ErrorCode::conflict,
         "the frame description ({}) conflicts with that of stream {} ({}); use another name",
         to_string(*enrolment.description), quote(enrolment.stream), to_string(*other.description));
  }
  if (!known && record.publishers.size() >= limits::kPublishers) {
    fail(ErrorCode::exhausted, "stream {} has its limit of {} publishers", quote(enrolment.stream),
         limits::kPublishers);
  }
}

Admission Registry::enrol(const Enrolment& enrolment, Time now) {
  Enrolment approved = approve(enrolment);
  end_recall(enrolment.member.id);
  approved.member.counters = stamped(std::move(approved.member.counters), now);
  put(approved, now, now + kLease);
  return admit(approved, now);
}

Enrolment Registry::approve(Enrolment enrolment) const {
  check(enrolment);
  if (!enrolment.description) return enrolment;
  const bool known = has(enrolment);
  // After a restart, the publisher's packets already carry a grant.
  if (const Grant* listed = known ? &streams_.at(enrolment.stream).grants.at(enrolment.member.id) : nullptr;
      listed != nullptr && !(listed->lacks_key() && enrolment.grant && enrolment.grant->sealed()))
    enrolment.grant = *listed;
  const bool fresh = !enrolment.grant;
  Grant& grant = fresh ? enrolment.grant.emplace(new_grant(enrolment.stripe_groups)) : *enrolment.grant;
  if (!fresh && enrolment.seals && !grant.sealed()) {
    fail(ErrorCode::denied,
         "{} goes in the clear, which the daemon's tls.clear_streams does not allow; start it again",
         quote(enrolment.stream));
  }
  const bool outdated = grant.sealed() && (grant.keys.size() != 1 || grant.audience != enrolment.audience);
  if (outdated || (fresh && enrolment.seals)) give_new_key(grant, enrolment.audience);
  grant.tickets.clear();
  if (grant.sealed() && !std::ranges::all_of(enrolment.member.endpoints, &Endpoint::sealed)) {
    fail(ErrorCode::conflict,
         "{} is sealed, which needs a newer Framecast; upgrade this publisher, or name the stream in the "
         "daemon's tls.clear_streams",
         quote(enrolment.stream));
  }
  return enrolment;
}

void Registry::put(const Enrolment& approved, Time now, Time expiry) {
  const Member& member = approved.member;
  const bool known = has(approved);
  if (!known) leave(member.id, "was replaced");
  Record& record = streams_[approved.stream];
  if (is_pattern(approved.stream)) patterns_.insert(approved.stream);
  Lease& lease =
      leases_.try_emplace(member.id, Lease{approved.stream, approved.owner, now, expiry}).first->second;
  lease.expiry = expiry;
  if (!known) note(lease, member, approved.description.has_value(), "came");
  if (!approved.description) {
    (record.subscribers[member.id] = member).description.reset();
    record.inviters.erase(member.id);
    if (!member.invitations.empty()) record.inviters.insert(member.id);
    return;
  }
  put_grant(approved, record, lease, now);
  Member& listed = record.publishers[member.id] = member;
  listed.description = approved.description;
  listed.key_id = record.grants.at(member.id).key_id;
  observer_(approved.stream, member.id);
}

// A publisher keeps the groups that it came with.
void Registry::put_grant(const Enrolment& approved, Record& record, Lease& lease, Time now) {
  const Grant given = approved.grant.value_or(Grant());
  const auto [entry, added] = record.grants.try_emplace(approved.member.id, given);
  Grant& grant = entry->second;
  if (!added) {
    if (given.key_id != grant.key_id && !grant.keys.empty()) {
      lease.old_key = grant.keys.back();
      lease.old_key_until = now + engine::Keyring::kNotice + kReportInterval;
    }
    grant.ticket = given.ticket;
    grant.key_id = given.key_id;
    grant.keys = given.keys;
    grant.audience = given.audience;
    return;
  }
  if (!groups_.take(grant))
    note(lease, approved.member, true,
         "came back with groups that another has now; their keys keep them apart");
  record.arrivals.push_back(approved.member.id);
  ++publishers_;
}

// A key goes only to the audience that it was made for. Its publisher gets a new one at its next report.
void Registry::offer(const Enrolment& subscriber, MemberId publisher, Grant grant, Admission& admission,
                     Time now) const {
  if (grant.lacks_key() || (grant.sealed() && grant.audience != subscriber.audience)) return;
  if (const Lease& lease = leases_.at(publisher); grant.sealed() && now < lease.old_key_until)
    grant.keys.insert(grant.keys.begin(), lease.old_key);
  grant.audience = 0;
  admission.grants.emplace(publisher, std::move(grant));
}

Admission Registry::admit(const Enrolment& enrolment, Time now) const {
  if (!has(enrolment)) fail(ErrorCode::unreachable, "the member was removed as it came");
  const Record& record = streams_.at(enrolment.stream);
  Admission admission;
  if (!enrolment.description) {
    admission.past_runs = past_runs_.of(enrolment.stream, now);
    auto [grant, end] = enrolment.wanted ? record.grants.equal_range(*enrolment.wanted)
                                         : std::pair(record.grants.begin(), record.grants.end());
    for (; grant != end; ++grant) offer(enrolment, grant->first, grant->second, admission, now);
    return admission;
  }
  if (admission.grants.insert(*record.grants.find(enrolment.member.id)).first->second.lacks_key())
    fail(ErrorCode::unreachable, "the publisher moved to another daemon as it came");
  admission.invitations = record.invitations_to(enrolment.member.id);
  admission.waiting = waiting_for(enrolment.stream, now);
  for (const auto& [id, other] : record.publishers) {
    const Member& own = enrolment.member;
    if (id != own.id && other.source == own.source && !own.shares_process(other))
      admission.same_source = other.name;
  }
  return admission;
}

// Its own subscribers, and those of patterns that have yet to join it.
std::uint32_t Registry::waiting_for(const std::string& stream, Time now) const {
  const auto lively = [&](MemberId id) { return leases_.at(id).expiry - kLease + kLively > now; };
  const std::map<MemberId, Member>& own = streams_.at(stream).subscribers;
  std::uint32_t count = 0;
  for (const auto& [id, member] : own) count += lively(id) ? 1U : 0U;
  for (const std::string& pattern : patterns_) {
    if (is_channel_record(stream) || !matches(pattern, stream)) continue;
    for (const auto& [id, member] : streams_.at(pattern).subscribers)
      count += lively(id) && !own.contains(member_for(id, stream)) ? 1U : 0U;
  }
  return count;
}

// A publisher takes an even group for rdma, the next for udp, and those after that for stripes on rdma, and
// for partitions.
Grant Registry::new_grant(std::uint32_t stripe_groups) const {
  for (const std::uint32_t more : {stripe_groups, 0U}) {
    if (const std::optional<std::uint32_t> group = groups_.find_free(network_, 2 + more)) {
      return {.key = engine::random_id(),
              .ticket = engine::random_id(),
              .rdma_group = {*group, 0},
              .udp_group = {*group + 1, network_.port},
              .marking = network_.marking,
              .stripe_groups = more,
              .no_multicast = !network_.multicast};
    }
  }
  fail(ErrorCode::exhausted,
       "the daemon's {} multicast groups are all in use, at two for each publisher; widen network.groups",
       network_.groups);
}

void Registry::note(const Lease& lease, const Member& member, bool publishes, std::string_view what) const {
  if (!journal_) return;
  journal_(fmt::format("{}: {} {} on {}{} {}", lease.stream, publishes ? "publisher" : "subscriber",
                       quote(member.name), quote(member.host),
                       lease.owner.empty() ? "" : ", of client " + quote(lease.owner) + ",", what));
}

void Registry::leave(MemberId member, std::string_view why) {
  const auto lease = leases_.extract(member);
  if (lease.empty()) return;
  weight_ -= lease.mapped().weight;
  const std::string& name = lease.mapped().stream;
  Record& record = streams_.at(name);
  const bool published = record.publishers.contains(member);
  const auto gone = (published ? record.publishers : record.subscribers).extract(member);
  note(lease.mapped(), gone.mapped(), published, why);
  if (published && !gone.mapped().endpoints.empty() && !is_channel_record(name))
    past_runs_.add(name, gone.mapped(), lease.mapped().since);
  record.inviters.erase(member);
  if (published) {
    std::erase(record.arrivals, member);
    groups_.give_back(record.grants.extract(member).mapped());
    --publishers_;
  }
  if (record.publishers.empty() && record.subscribers.empty()) {
    patterns_.erase(name);
    streams_.erase(name);
  }
  if (published) observer_(name, member);
}

void Registry::recall(bool all) {
  for (auto& [id, lease] : leases_) {
    const auto& grants = streams_.at(lease.stream).grants;
    lease.recalled = lease.recalled || all || (grants.contains(id) && grants.at(id).sealed());
  }
}

void Registry::end_recall(MemberId member) {
  if (const auto lease = leases_.find(member); lease != leases_.end()) lease->second.recalled = false;
}

std::map<MemberId, std::string> Registry::expel(const MayStay& may_stay, Time now) {
  std::map<MemberId, std::string> expelled;
  for (auto& [id, lease] : leases_) {
    if (may_stay(lease.owner, lease.stream, streams_.at(lease.stream).publishers.contains(id))) continue;
    lease.expiry = now;
    expelled.emplace(id, lease.owner);
  }
  return expelled;
}

// A publisher learns of invitations, and of a daemon that has forgotten it, only when it reports.
Duration Registry::interval_for(const Reports& reports) const {
  const auto publishes = [&](const auto& report) {
    const auto lease = leases_.find(report.first);
    return lease == leases_.end() || streams_.at(lease->second.stream).publishers.contains(report.first);
  };
  const auto intervals = static_cast<int>(divide_up(weight_, kClientWeight * kReportsPerInterval));
  return intervals <= 1 || std::ranges::any_of(reports, publishes) ? kReportInterval
                                                                   : intervals * kReportInterval;
}

std::vector<MemberId> Registry::report(const Reports& reports, Time now, const std::string& owner) {
  for (const auto& [id, counters] : reports) {
    if (!owns(owner, id)) continue;
    std::uint64_t& weight = leases_.at(id).weight;
    weight_ -= std::exchange(weight, kClientWeight / reports.size());
    weight_ += weight;
  }
  const Time expiry = now + interval_for(reports) + kLease - kReportInterval;
  std::vector<MemberId> unknown;
  for (const auto& [id, counters] : reports) {
    if (!owns(owner, id)) {
      unknown.push_back(id);
      continue;
    }
    check_counters(counters);
    Lease& lease = leases_.at(id);
    lease.expiry = expiry;
    Record& record = streams_.at(lease.stream);
    (record.publishers.contains(id) ? record.publishers : record.subscribers).at(id).counters =
        stamped(counters, now);
    if (lease.recalled || (record.publishers.contains(id) && !record.invitations_to(id).empty()))
      unknown.push_back(id);
  }
  return unknown;
}

std::vector<MemberId> Registry::expired(Time now) const {
  std::vector<MemberId> members;
  for (const auto& [id, lease] : leases_) {
    if (lease.expiry <= now) members.push_back(id);
  }
  return members;
}

void Registry::expire(Time now) {
  for (const MemberId id : expired(now)) leave(id, "fell silent");
}

std::vector<std::string> Registry::names(const std::string& wanted) const {
  if (!wanted.empty() && !is_pattern(wanted)) return {wanted};
  const std::string prefix = wanted.substr(0, wanted.find('*'));
  std::vector<std::string> names;
  for (auto entry = streams_.lower_bound(prefix); entry != streams_.end() && entry->first.starts_with(prefix);
       ++entry) {
    const std::string& name = entry->first;
    if (wanted.empty() || (!is_pattern(name) && !is_channel_record(name) && matches(wanted, name)))
      names.push_back(name);
  }
  return names;
}

Stream Registry::view(const std::string& name) const {
  const auto found = streams_.find(name);
  return found == streams_.end() ? Stream{.name = name} : view(name, found->second.arrivals);
}

Stream Registry::view(const std::string& name, const std::vector<MemberId>& publishers) const {
  Stream stream{.name = name};
  const auto found = streams_.find(name);
  if (found == streams_.end() || found->second.arrivals.empty()) return stream;
  const Record& record = found->second;
  stream.description = record.publishers.at(record.arrivals.back()).description;
  for (const MemberId id : publishers) {
    if (!record.publishers.contains(id)) continue;
    Member& publisher = stream.publishers.emplace_back(record.publishers.at(id));
    if (publisher.description == stream.description) publisher.description.reset();
  }
  return stream;
}

std::vector<Stream> Registry::list(const std::string& name) const {
  std::vector<Stream> streams;
  auto [entry, end] = name.empty() ? std::pair(streams_.begin(), streams_.end()) : streams_.equal_range(name);
  for (; entry != end; ++entry) {
    Stream& stream = streams.emplace_back(view(entry->first));
    for (const auto& [id, member] : entry->second.subscribers)
      stream.subscribers.emplace_back(member).invitations.clear();
  }
  return streams;
}

}  // namespace framecast::control
