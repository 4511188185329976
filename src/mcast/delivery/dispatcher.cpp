#include "mcast/delivery/dispatcher.hpp"

#include "engine/fail.hpp"

namespace framecast::mcast {
namespace {

// Dissolved groups are kept for their accounts, until there are this many groups.
constexpr std::size_t kRememberedGroups = 64;

bool is_movable(const Reader& reader) {
  return reader.sender != nullptr && reader.interest.delivery == Delivery::lossless && !reader.superseded;
}

}  // namespace

Dispatcher::Dispatcher(Config config)
    : config_(std::move(config)), slot_table_(config_.slots, config_.history) {
  for (const std::string& name : config_.required) claims_.try_emplace(name, slot_table_);
  recount();
}

Role Dispatcher::role_of(const std::string& name, Delivery delivery) const {
  if (delivery != Delivery::lossless) return Role::ordinary;
  if (config_.required.contains(name)) return Role::required;
  return config_.live ? Role::guest : Role::ordinary;
}

void Dispatcher::dispatch(OutFrame frame, Time now) {
  frame.info.stream_events = stream_events_.end();
  next_sequence_ = frame.info.sequence + 1;
  slot_table_.add(frame, now);
  for (auto& [name, claim] : claims_) {
    if (claim.by_workers) claim.release_below(next_sequence_);
  }
}

void Dispatcher::overwrite(const OutFrame& frame) {
  if (frame.ordinal == kNoSequence) return;
  for (Group& group : groups_) group.workers->abandon_through(frame.ordinal, Missed::Cause::lagged);
}

void Dispatcher::post(const EventLog::Shared& stream_event) {
  stream_events_.add(stream_event, slot_table_.head());
  std::size_t needed = 0;
  for (const Reader& reader : readers_)
    needed = std::max(needed, stream_events_.since(reader.stream_events.next).count);
  for (const auto& [name, claim] : claims_) {
    const EventLog::Amount unreleased =
        stream_events_.since(stream_events_.join_at(claim.stream_events()).next);
    needed = std::max(needed, unreleased.count - (unreleased.exceeds(EventLog::kMax) ? 1 : 0));
  }
  stream_events_.trim(needed);
  const std::optional<Missed> loss = stream_event->stream_event.loss();
  if (!loss) return;
  next_sequence_ = loss->first + loss->count;
  for (Group& group : groups_) {
    if (!group.workers->dissolved()) group.workers->lose({*loss, stream_event->stream_event.source});
  }
}

std::uint64_t Dispatcher::sequence_at(std::uint64_t ordinal) const {
  const OutFrame* frame = slot_table_.find(ordinal);
  return frame != nullptr ? frame->info.sequence : next_sequence_;
}

std::uint64_t Dispatcher::first_ordinal(const Interest& interest) const {
  const std::uint64_t head = slot_table_.head();
  if (interest.resume_sequence == kNoSequence) {
    return head - std::min<std::uint64_t>(head - slot_table_.history_from(), interest.history);
  }
  if (interest.delivery == Delivery::worker) return head;  // Others may have done the frames that it missed.
  // Unless it was dropped, a lossless subscriber's old transport still holds all that it has not received.
  std::uint64_t first = slot_table_.unbroken_from(0);
  while (first < head && sequence_at(first) < interest.resume_sequence) ++first;
  return first;
}

Dispatcher::Group& Dispatcher::group_for(const std::string& name, const Interest& interest) {
  const auto found = std::ranges::find_if(
      groups_, [&](const Group& group) { return group.name == name && !group.workers->dissolved(); });
  if (found != groups_.end()) {
    if (found->workers->attempts() == interest.attempts) return *found;
    engine::fail(ErrorCode::conflict, "its group has a limit of {} attempts, not {}",
                 found->workers->attempts(), interest.attempts);
  }
  const std::uint64_t first = first_ordinal(interest);
  auto workers =
      std::make_unique<WorkerGroup>(slot_table_, first, sequence_at(first), interest.attempts, given_up_);
  // A group that forms again has lost the frames between, and still has to tell its subscribers what it lost.
  for (Group& earlier : groups_) {
    if (earlier.name != name || std::exchange(earlier.followed, true)) continue;
    const Tally& counts = earlier.workers->ledger().counts();
    const std::uint64_t from = counts.first + counts.published;
    if (sequence_at(first) > from) {
      earlier.workers->lose({{from, sequence_at(first) - from, Missed::Cause::broken}, config_.source});
      given_up_ += sequence_at(first) - from;
    }
    workers->reports() = std::move(earlier.workers->reports());
  }
  // One that has not formed again goes last, since only its record tells what it has missed.
  for (const bool followed : {true, false}) {
    if (groups_.size() < kRememberedGroups) break;
    std::erase_if(groups_, [&](const Group& group) {
      return group.workers->dissolved() && group.followed == followed;
    });
  }
  return groups_.emplace_back(Group{name, std::move(workers)});
}

// The place that is kept for this subscriber, if it was cut off before it learnt where it starts, and so does
// not resume.
const Reader* Dispatcher::unstarted(const Interest& interest) const {
  if (interest.resume_sequence != kNoSequence || interest.delivery != Delivery::lossless) return nullptr;
  const auto found = std::ranges::find_if(readers_, [&](const Reader& other) {
    return other.away && other.interest.subscriber == interest.subscriber;
  });
  return found == readers_.end() ? nullptr : &*found;
}

// Decides at which frame and which stream event the reader starts.
void Dispatcher::place(Reader& reader, const std::string& group_name) {
  const Interest& interest = reader.interest;
  const bool resumes = interest.resume_sequence != kNoSequence;
  Group* group = interest.delivery == Delivery::worker ? &group_for(group_name, interest) : nullptr;
  if (reader.claim != nullptr) {
    reader.claim->by_workers = group != nullptr;
    if (group != nullptr) reader.claim->settle(next_sequence_, stream_events_.end());
    for (Group& other : groups_) other.claims.erase(reader.claim);
  }
  if (group != nullptr) {
    if (reader.claim != nullptr) group->claims.insert(reader.claim);
    group->abandoned_at = kNever;
    reader.group = group->workers.get();
    reader.member = &reader.group->add(interest.slots);
  } else if (reader.claim != nullptr && !resumes) {
    reader.first_ordinal = reader.claim->ordinal();
    reader.first_sequence = reader.claim->sequence();
    reader.repeats_below = next_sequence_;
    reader.stream_events = stream_events_.join_at(reader.claim->stream_events());
    return;
  }
  reader.first_ordinal = group != nullptr ? reader.group->next_ordinal() : first_ordinal(interest);
  reader.first_sequence = sequence_at(reader.first_ordinal);
  if (const Reader* earlier = unstarted(interest); earlier != nullptr) {
    reader.first_ordinal = slot_table_.unbroken_from(std::min(reader.first_ordinal, earlier->first_ordinal));
    reader.first_sequence = sequence_at(reader.first_ordinal);
  }
  if (!resumes) {
    const OutFrame* first = slot_table_.find(reader.first_ordinal);
    reader.stream_events =
        stream_events_.join_at(first != nullptr ? first->info.stream_events : stream_events_.end());
    return;
  }
  const bool kept = stream_events_.has(interest.resume_stream_events);
  reader.stream_events = kept ? EventLog::Bookmark{interest.resume_stream_events}
                              : stream_events_.join_at(interest.resume_stream_events);
  // A worker has lost only the frames that passed while there was no group.
  if (group != nullptr) reader.first_sequence = reader.group->ledger().counts().first;
}

Reader& Dispatcher::admit(const std::string& name, const Interest& interest, const std::string& group,
                          bool own_cursor) {
  Reader reader{.name = name, .interest = interest};
  if (const auto claim = claims_.find(name); claim != claims_.end()) reader.claim = &claim->second;
  if (reader.claim != nullptr && is_lossy(interest.delivery)) {
    engine::fail(ErrorCode::conflict, "a subscriber of this name is required, so it cannot be {}",
                 to_string(interest.delivery));
  }
  place(reader, group);
  if (own_cursor && reader.group == nullptr) {
    const Cursor::Kind kind = is_lossy(interest.delivery) ? Cursor::Kind::lossy : Cursor::Kind::firm;
    reader.cursor = std::make_unique<Cursor>(slot_table_, kind, reader.first_ordinal);
  }
  const bool returns = interest.resume_sequence != kNoSequence || unstarted(interest) != nullptr;
  for (Reader& other : readers_) {
    other.superseded = other.superseded || (returns && other.interest.subscriber == interest.subscriber) ||
                       (other.away && other.claim != nullptr && other.name == name);
  }
  admitted_ += returns ? 0 : 1;
  readers_.push_back(std::move(reader));
  recount();
  return readers_.back();
}

void Dispatcher::remove(Reader& reader, Parting parting, Time now) {
  if (parting == Parting::satisfied && reader.claim != nullptr) {
    reader.claim->settle(next_sequence_, stream_events_.end());
    reader.claim->closed = true;
  }
  for (Group& group : groups_) {
    if (group.workers.get() != reader.group) continue;
    group.workers->remove(*reader.member, parting == Parting::died);
    if (group.workers->members() > 0) continue;
    group.abandoned_at = now;
    if (parting != Parting::died && group.claims.empty()) group.workers->dissolve();
  }
  readers_.remove_if([&](const Reader& other) { return &other == &reader; });
  recount();
}

void Dispatcher::set_sender(Reader& reader, const void* sender) {
  reader.sender = sender;
  reader.secured = reader.first_ordinal;
  recount();
}

bool Dispatcher::confirm(Reader& reader, const Progress& progress) {
  if (reader.member != nullptr) LossReports::confirm(reader.member->courier, progress.losses_taken);
  if (reader.interest.role != Role::required) return false;
  const std::uint64_t before = reader.claim->ordinal();
  reader.claim->release_below(progress.released_below);
  return reader.claim->ordinal() != before;
}

void Dispatcher::recount() {
  peers_.clear();
  lossless_peers_.clear();
  lossy_readers_ = false;
  for (auto& [name, claim] : claims_) claim.readers = 0;
  std::set<const void*> with_lossless;
  std::set<const void*> with_shared_lane;
  for (const Reader& reader : readers_) {
    if (is_movable(reader)) with_lossless.insert(reader.sender);
    if (reader.sender != nullptr && !reader.cursor && reader.group == nullptr)
      with_shared_lane.insert(reader.sender);
    peers_.insert(reader.interest.subscriber);
    if (reader.interest.delivery == Delivery::lossless) lossless_peers_.insert(reader.interest.subscriber);
    lossy_readers_ = lossy_readers_ || is_lossy(reader.interest.delivery);
    if (reader.claim != nullptr && !reader.superseded) ++reader.claim->readers;
  }
  may_move_ = !with_lossless.empty() && !with_shared_lane.empty() &&
              (with_lossless.size() > 1 || with_lossless != with_shared_lane);
  absent_.clear();
  for (const auto& [name, claim] : claims_) {
    if (claim.readers == 0 && !claim.closed) absent_.push_back(name);
  }
  set_terms();
}

// Groups that a live publisher does not wait for share the slots that neither it nor lossy readers need.
void Dispatcher::set_terms() {
  const auto optional = [&](const Group& group) {
    return config_.live && group.claims.empty() && !group.workers->dissolved();
  };
  const auto sharers = static_cast<std::uint32_t>(std::ranges::count_if(groups_, optional));
  slot_table_.set_lossy_readers(lossy_readers_ || sharers > 0);
  const std::uint32_t usable = slot_table_.size() - 1 - slot_table_.stranded();
  const std::uint32_t unkept = usable - std::max(slot_table_.history(), slot_table_.lossy_share());
  const std::uint32_t share = (lossy_readers_ ? unkept / 2 : unkept) / std::max(sharers, 1U);
  for (Group& group : groups_) {
    if (!group.workers->dissolved()) group.workers->set_terms(!optional(group), std::max(share, 1U));
  }
}

bool Dispatcher::has(const std::string& name) const {
  return std::ranges::find(readers_, name, &Reader::name) != readers_.end();
}

const OutFrame* Dispatcher::take(Reader& reader, Time now) {
  return reader.group != nullptr ? reader.group->take(*reader.member)
                                 : reader.cursor->take(now, reader.freshness());
}

std::uint64_t Dispatcher::passed(const Reader& reader) {
  return reader.group != nullptr ? reader.group->passed(*reader.member) : reader.cursor->next_ordinal();
}

std::uint64_t Dispatcher::floor(const Reader& reader, Time now) const {
  return is_lossy(reader.interest.delivery) ? sequence_at(slot_table_.fresh_from(0, reader.freshness(), now))
                                            : 0;
}

bool Dispatcher::owed(const Claim& claim) const {
  if (!claim.by_workers) return claim.frames() > 0 || claim.stream_events() != stream_events_.end();
  return std::ranges::any_of(groups_, [&](const Group& group) {
    return group.claims.contains(&claim) && group.workers->unfinished() > 0;
  });
}

void Dispatcher::forfeit() {
  for (const std::string& name : absent_) {
    Claim& claim = claims_.at(name);
    if (owed(claim)) forfeited_.push_back(name);
    claim.settle(next_sequence_, stream_events_.end());
    claim.closed = true;
    for (Group& group : groups_) {
      if (group.claims.erase(&claim) > 0 && group.claims.empty() && group.workers->members() == 0)
        group.workers->dissolve();
    }
  }
  recount();
}

Time Dispatcher::advance(Time now) {
  const bool awaited = ending_ && std::ranges::any_of(absent_, [&](const std::string& name) {
                         return owed(claims_.at(name));
                       });
  forfeit_at_ = awaited ? std::min(forfeit_at_, deadline_after(now, config_.stall_limit)) : kNever;
  Time deadline = forfeit_at_;
  if (ending_ && !absent_.empty() && (!awaited || now >= forfeit_at_)) {
    forfeit();
    deadline = now;
  }
  for (Group& group : groups_) {
    if (group.workers->dissolved() || !group.claims.empty()) continue;
    const Time expiry = deadline_after(group.abandoned_at, config_.stall_limit);
    deadline = std::min(deadline, expiry);
    if (now >= expiry) group.workers->dissolve();
  }
  if (config_.live) set_terms();
  return deadline;
}

std::vector<const Reader*> Dispatcher::laggards(std::uint64_t least) const {
  std::uint64_t most = 0;
  for (const Reader& reader : readers_) most = std::max(most, reader.lag);
  std::vector<const Reader*> found;
  for (const Reader& reader : readers_) {
    if (reader.lag >= std::max(least, most - most / 8) && !reader.superseded) found.push_back(&reader);
  }
  return found;
}

std::uint64_t Dispatcher::retained_from() const {
  std::uint64_t first = slot_table_.history_from();
  for (const auto& [name, claim] : claims_) first = std::min(first, claim.ordinal());
  if (!may_move_) return first;
  for (const Reader& reader : readers_) {
    if (is_movable(reader)) first = std::min(first, reader.secured);
  }
  return first;
}

bool Dispatcher::settled(std::uint64_t ordinal) const {
  return std::ranges::all_of(groups_, [](const Group& group) { return group.workers->unfinished() == 0; }) &&
         std::ranges::all_of(absent_,
                             [&](const std::string& name) { return claims_.at(name).ordinal() >= ordinal; });
}

bool Dispatcher::secured(std::uint64_t ordinal) const {
  return settled(ordinal) && std::ranges::all_of(readers_, [&](const Reader& reader) {
           return reader.interest.delivery != Delivery::lossless || reader.superseded ||
                  reader.secured >= ordinal;
         });
}

std::vector<std::string> Dispatcher::unserved() const {
  std::vector<std::string> names;
  for (const auto& [name, claim] : claims_) {
    if (claim.frames() > 0) names.push_back(name);
  }
  for (const Reader& reader : readers_) {
    const bool promised = reader.interest.delivery == Delivery::lossless && reader.claim == nullptr;
    if (promised && !reader.superseded && reader.secured < slot_table_.head()) names.push_back(reader.name);
  }
  for (const Group& group : groups_) {
    if (group.workers->unfinished() > 0) names.push_back(group.name);
  }
  return names;
}

std::uint64_t Dispatcher::safe_below() const {
  std::uint64_t ordinal = slot_table_.head();
  for (const auto& [name, claim] : claims_) ordinal = std::min(ordinal, claim.ordinal());
  return secured(ordinal) ? ordinal : 0;
}

std::vector<GroupAccount> Dispatcher::group_accounts() {
  std::vector<GroupAccount> accounts;
  accounts.reserve(groups_.size());
  for (Group& group : groups_) {
    accounts.push_back({group.workers->ledger().tally(), group.name, group.workers->members(),
                        group.workers->redelivered()});
  }
  return accounts;
}

}  // namespace framecast::mcast
