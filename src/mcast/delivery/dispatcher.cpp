#include "mcast/delivery/dispatcher.hpp"

#include "engine/fail.hpp"

namespace framecast::mcast {
namespace {

// Dissolved groups are kept for their accounts, until there are this many groups.
constexpr std::size_t kRememberedGroups = 64;

}  // namespace

void Dispatcher::dispatch(OutFrame frame, Time now) {
  frame.info.notes = notes_.end();
  next_sequence_ = frame.info.sequence + 1;
  shelf_.add(frame, now);
}

void Dispatcher::post(const NoteLog::Shared& note) {
  notes_.add(note, shelf_.head());
  std::size_t needed = 0;
  for (const Reader& reader : readers_) needed = std::max(needed, notes_.untold(reader.notes));
  notes_.trim(needed);
  if (note->note.kind != Note::kDropped) return;
  next_sequence_ = note->note.sequence + note->note.count;
  for (Group& group : groups_) {
    if (group.workers->dissolved()) continue;
    group.workers->ledger().miss({note->note.sequence, note->note.count, Missed::Cause::source});
  }
}

std::uint64_t Dispatcher::sequence_at(std::uint64_t ordinal) const {
  const OutFrame* frame = shelf_.find(ordinal);
  return frame != nullptr ? frame->info.sequence : next_sequence_;
}

std::uint64_t Dispatcher::first_ordinal(const Interest& interest) const {
  const std::uint64_t head = shelf_.head();
  if (interest.resume_sequence == kNoSequence) {
    return head - std::min<std::uint64_t>(head - shelf_.history_from(), interest.history);
  }
  if (interest.delivery == Delivery::worker) return head;  // Others may have done the frames that it missed.
  // Unless it was dropped, a lossless subscriber's old transport still holds all that it has not received.
  std::uint64_t first = shelf_.unbroken_from(0);
  while (first < head && sequence_at(first) < interest.resume_sequence) ++first;
  return first;
}

WorkerGroup& Dispatcher::group_for(const std::string& name, const Interest& interest) {
  if (groups_.size() >= kRememberedGroups) {
    std::erase_if(groups_, [](const Group& group) { return group.workers->dissolved(); });
  }
  auto found = std::ranges::find_if(
      groups_, [&](const Group& group) { return group.name == name && !group.workers->dissolved(); });
  if (found == groups_.end()) {
    const std::uint64_t first = first_ordinal(interest);
    found = groups_.insert(found, {name, std::make_unique<WorkerGroup>(shelf_, first, sequence_at(first),
                                                                       interest.attempts, given_up_)});
  }
  Group& group = *found;
  if (group.workers->attempts() != interest.attempts) {
    engine::fail(ErrorCode::conflict, "its group has a limit of {} attempts, not {}",
                 group.workers->attempts(), interest.attempts);
  }
  group.abandoned_at = kNever;
  return *group.workers;
}

Reader& Dispatcher::admit(const std::string& name, const Interest& interest, const std::string& group,
                          bool own_tap) {
  const bool resumes = interest.resume_sequence != kNoSequence;
  Reader reader{.name = name, .interest = interest, .required = config_.required.contains(name)};
  if (reader.required && is_lossy(interest.delivery)) {
    engine::fail(ErrorCode::conflict, "a subscriber of this name is required, so it cannot be {}",
                 to_string(interest.delivery));
  }
  if (interest.delivery == Delivery::worker) {
    reader.group = &group_for(group, interest);
    reader.member = &reader.group->add(interest.slots);
    reader.first_ordinal = reader.group->cursor();
  } else {
    reader.first_ordinal = first_ordinal(interest);
    const Tap::Kind kind = is_lossy(interest.delivery) ? Tap::Kind::lossy : Tap::Kind::firm;
    if (own_tap) reader.tap = std::make_unique<Tap>(shelf_, kind, reader.first_ordinal);
  }
  reader.first_sequence = sequence_at(reader.first_ordinal);
  const OutFrame* first = shelf_.find(reader.first_ordinal);
  if (!resumes) {
    reader.notes = notes_.join_at(first != nullptr ? first->info.notes : notes_.end());
  } else {
    const bool kept = notes_.has(interest.resume_notes);
    reader.notes = kept ? NoteLog::Cursor{interest.resume_notes} : notes_.join_at(interest.resume_notes);
    // A worker has lost only the frames that passed while there was no group.
    if (reader.group != nullptr) reader.first_sequence = reader.group->ledger().counts().first;
  }
  for (Reader& other : readers_) {
    other.superseded = other.superseded || (resumes && other.interest.subscriber == interest.subscriber) ||
                       (other.away && other.required && other.name == name);
  }
  admitted_ += resumes ? 0 : 1;
  readers_.push_back(std::move(reader));
  recount();
  return readers_.back();
}

void Dispatcher::remove(Reader& reader, Parting parting, Time now) {
  if (parting == Parting::satisfied) config_.required.erase(reader.name);
  for (Group& group : groups_) {
    if (group.workers.get() != reader.group) continue;
    group.workers->remove(*reader.member, parting == Parting::died);
    if (group.workers->members() > 0) continue;
    group.abandoned_at = parting == Parting::died ? now : kNever;
    if (parting != Parting::died) group.workers->dissolve();
  }
  readers_.remove_if([&](const Reader& other) { return &other == &reader; });
  recount();
}

void Dispatcher::recount() {
  seats_.clear();
  bool lossy = false;
  for (const Reader& reader : readers_) {
    seats_.insert(reader.interest.subscriber);
    lossy = lossy || is_lossy(reader.interest.delivery);
  }
  shelf_.set_lossy_readers(lossy);
  const auto missing =
      std::ranges::find_if(config_.required, [&](const std::string& name) { return !has(name); });
  absent_ = missing == config_.required.end() ? nullptr : &*missing;
}

bool Dispatcher::has(const std::string& name) const {
  return std::ranges::find(readers_, name, &Reader::name) != readers_.end();
}

const OutFrame* Dispatcher::take(Reader& reader, Time now) {
  return reader.group != nullptr ? reader.group->take(*reader.member)
                                 : reader.tap->take(now, reader.deadline());
}

std::uint64_t Dispatcher::passed(const Reader& reader) {
  return reader.group != nullptr ? reader.group->passed(*reader.member) : reader.tap->cursor();
}

std::uint64_t Dispatcher::floor(const Reader& reader, Time now) const {
  return is_lossy(reader.interest.delivery) ? sequence_at(shelf_.fresh_from(0, reader.deadline(), now)) : 0;
}

Time Dispatcher::advance(Time now) {
  Time deadline = kNever;
  for (Group& group : groups_) {
    if (group.workers->dissolved()) continue;
    const Time expiry = deadline_after(group.abandoned_at, config_.stall_limit);
    if (now >= expiry) group.workers->dissolve();
    deadline = std::min(deadline, expiry);
  }
  return deadline;
}

const Reader* Dispatcher::laggard() const {
  const auto slowest = std::ranges::max_element(readers_, {}, &Reader::lag);
  return slowest != readers_.end() && 2 * slowest->lag >= shelf_.size() ? &*slowest : nullptr;
}

bool Dispatcher::groups_done() const {
  return std::ranges::all_of(groups_, [](const Group& group) { return group.workers->unfinished() == 0; });
}

bool Dispatcher::secured(std::uint64_t ordinal) const {
  return groups_done() && std::ranges::all_of(readers_, [&](const Reader& reader) {
           return reader.interest.delivery != Delivery::lossless || reader.superseded ||
                  reader.secured >= ordinal;
         });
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
