#include "mcast/delivery/worker_group.hpp"

namespace framecast::mcast {

WorkerGroup::WorkerGroup(Shelf& shelf, std::uint64_t first_ordinal, std::uint64_t first_sequence,
                         std::uint16_t attempts, std::uint64_t& given_up)
    : shelf_(shelf),
      given_up_(given_up),
      tap_(std::make_unique<Tap>(shelf, Tap::Kind::firm, first_ordinal)),
      attempts_(attempts),
      ledger_(first_sequence) {
  retries_.reserve(shelf.size());
}

void WorkerGroup::set_terms(bool firm_now, std::uint64_t most_jobs) {
  most_jobs_ = firm_now ? UINT64_MAX : most_jobs;
  if (firm_now != firm())
    tap_ = std::make_unique<Tap>(shelf_, firm_now ? Tap::Kind::firm : Tap::Kind::lossy, cursor());
}

// No frame is too old, and none is gone before `abandon_through` has passed it.
OutFrame WorkerGroup::take_next() {
  ++open_jobs_;
  return *tap_->take({}, Duration::max());
}

void WorkerGroup::abandon_through(std::uint64_t ordinal, Missed::Cause cause) {
  while (cursor() <= ordinal && cursor() < shelf_.head()) close({take_next()}, cause);
}

void WorkerGroup::lose(const GroupLoss& loss) {
  ledger_.miss(loss.missed);
  reports_.add(loss);
}

WorkerGroup::Member& WorkerGroup::add(std::size_t depth) {
  Member& member = members_.emplace_back(Member{++ticks_, std::min<std::size_t>(depth, shelf_.size())});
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
  while (cursor() < shelf_.head() && open_jobs_ < most_jobs_) {
    Member* member = idlest(0);
    if (member == nullptr) return;
    give(*member, {take_next()});
  }
}

const OutFrame* WorkerGroup::take(Member& member) {
  if (member.taken == member.jobs.size()) assign();
  if (member.taken == member.jobs.size()) return nullptr;
  const OutFrame& frame = member.jobs[member.taken++].frame;
  shelf_.hold(frame.slot);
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
  shelf_.release(job.frame.slot);
  --open_jobs_;
}

void WorkerGroup::dissolve() {
  for (const Job& job : std::exchange(retries_, {})) close(job, Missed::Cause::broken);
  abandon_through(kNoSequence, Missed::Cause::broken);
  tap_.reset();
}

std::uint64_t WorkerGroup::passed(const Member& member) const {
  std::uint64_t ordinal = cursor();
  for (const Job& job : std::span(member.jobs).subspan(member.taken)) {
    ordinal = std::min(ordinal, job.frame.ordinal);
  }
  return ordinal;
}

}  // namespace framecast::mcast
