#include "mcast/delivery/worker_group.hpp"

namespace framecast::mcast {

WorkerGroup::WorkerGroup(SlotTable& slot_table, std::uint64_t first_ordinal, std::uint64_t first_sequence,
                         std::uint16_t attempts, std::uint64_t& given_up)
    : slot_table_(slot_table),
      given_up_(given_up),
      cursor_(std::make_unique<Cursor>(slot_table, Cursor::Kind::firm, first_ordinal)),
      attempts_(attempts),
      ledger_(first_sequence) {
  retries_.reserve(slot_table.size());
}

void WorkerGroup::set_terms(bool firm_now, std::uint64_t max_jobs) {
  max_jobs_ = firm_now ? UINT64_MAX : max_jobs;
  if (firm_now != firm())
    cursor_ = std::make_unique<Cursor>(slot_table_, firm_now ? Cursor::Kind::firm : Cursor::Kind::lossy,
                                       next_ordinal());
}

// No frame is too old, and none is gone before `abandon_through` has passed it.
OutFrame WorkerGroup::take_next() {
  ++open_jobs_;
  return *cursor_->take({}, {Duration::max()});
}

void WorkerGroup::abandon_through(std::uint64_t ordinal, Missed::Cause cause) {
  while (next_ordinal() <= ordinal && next_ordinal() < slot_table_.head()) close({take_next()}, cause);
}

void WorkerGroup::lose(const GroupLoss& loss) {
  ledger_.miss(loss.missed);
  reports_.add(loss);
}

WorkerGroup::Member& WorkerGroup::add(std::size_t depth) {
  Member& member = members_.emplace_back(Member{++ticks_, std::min<std::size_t>(depth, slot_table_.size())});
  member.jobs.reserve(member.depth);
  return member;
}

// Were all of a dead member's frames blamed, those queued behind a fatal one would be given up with it.
void WorkerGroup::remove(Member& member, bool died) {
  for (const Job& job : member.jobs) retry(job, std::exchange(died, false));
  reports_.take_back(member.courier);
  members_.remove_if([&](const Member& other) { return &other == &member; });
}

WorkerGroup::Member* WorkerGroup::idlest(std::uint64_t except) {
  Member* best = nullptr;
  for (Member& member : members_) {
    if (member.jobs.size() == member.depth || (member.id == except && members_.size() > 1)) continue;
    if (best == nullptr ||
        std::pair(member.jobs.size(), member.served_at) < std::pair(best->jobs.size(), best->served_at)) {
      best = &member;
    }
  }
  return best;
}

void WorkerGroup::give(Member& member, Job job) {
  job.last_member = member.id;
  member.jobs.push_back(job);
  member.served_at = ++ticks_;
}

void WorkerGroup::assign() {
  std::erase_if(retries_, [&](const Job& job) {
    Member* member = idlest(job.last_member);
    if (member != nullptr) give(*member, job);
    redelivered_ += member != nullptr ? 1 : 0;
    return member != nullptr;
  });
  while (next_ordinal() < slot_table_.head() && open_jobs_ < max_jobs_) {
    Member* member = idlest(0);
    if (member == nullptr) return;
    give(*member, {take_next()});
  }
}

const OutFrame* WorkerGroup::take(Member& member) {
  if (member.taken == member.jobs.size()) assign();
  if (member.taken == member.jobs.size()) return nullptr;
  const OutFrame& frame = member.jobs[member.taken++].frame;
  slot_table_.hold(frame.slot);
  return &frame;
}

void WorkerGroup::judge(Member& member, const Verdict& verdict) {
  const auto taken = member.jobs.begin() + static_cast<std::ptrdiff_t>(member.taken);
  const auto found = std::find_if(member.jobs.begin(), taken, [&](const Job& job) {
    return job.frame.info.sequence == verdict.sequence;
  });
  if (found == taken) return;
  if (verdict.done != 0) {
    close(*found, std::nullopt);
  } else {
    retry(*found, true);
  }
  member.jobs.erase(found);
  --member.taken;
  ++member.verdicts;
}

void WorkerGroup::retry(Job job, bool blamed) {
  if (blamed && ++job.strikes >= attempts_) {
    close(job, Missed::Cause::attempts);
    return;
  }
  if (job.frame.info.attempt < UINT16_MAX) ++job.frame.info.attempt;
  retries_.push_back(job);
}

void WorkerGroup::close(const Job& job, std::optional<Missed::Cause> loss) {
  if (loss) {
    lose({{job.frame.info.sequence, 1, *loss}, job.frame.info.source});
    ++given_up_;
  } else {
    ledger_.deliver();
  }
  slot_table_.release(job.frame.slot);
  --open_jobs_;
}

void WorkerGroup::dissolve() {
  for (const Job& job : std::exchange(retries_, {})) close(job, Missed::Cause::broken);
  abandon_through(kNoSequence, Missed::Cause::broken);
  cursor_.reset();
}

std::uint64_t WorkerGroup::passed(const Member& member) const {
  std::uint64_t ordinal = next_ordinal();
  for (const Job& job : std::span(member.jobs).subspan(member.taken)) {
    ordinal = std::min(ordinal, job.frame.ordinal);
  }
  return ordinal;
}

}  // namespace framecast::mcast
