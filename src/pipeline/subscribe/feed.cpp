#include "pipeline/subscribe/feed.hpp"

#include "engine/fail.hpp"
#include "engine/trace.hpp"

namespace framecast::pipeline {

using Cause = mcast::Session::Cause;

constexpr Duration kLockRetry = std::chrono::microseconds(200);

Feed::Feed(Parts parts)
    : parts_(std::move(parts)),
      inbox_(*parts_.inbox),
      path_(parts_.inlet->path()),
      arrivals_(parts_.slots),
      attempts_(parts_.slots),
      fences_(parts_.device->fences(2 * parts_.slots)),
      fenced_(2 * parts_.slots),
      judged_(parts_.slots) {
  path_.why += parts_.passed_over;
  path_.multicast_blocked = parts_.multicast_blocked;
  loop_.add(*this);
}

Feed::~Feed() {
  {
    auto lock = inbox_.lock();
    leave();
    inbox_.wait_aside(lock, 3 * mcast::kLinger, [&] { return news_.ending.has_value(); });
  }
  loop_.remove(*this);
}

std::optional<Feed::Ending> Feed::await_start(const std::stop_token& stop) {
  const std::stop_callback cancel(stop, [this] {
    const auto lock = inbox_.lock();
    leave();
  });
  auto lock = inbox_.lock();
  inbox_.wait_aside(lock, kForever, [&] { return news_.start || news_.ending; });
  return news_.start ? std::nullopt : news_.ending;
}

void Feed::leave() {
  leave_by_ = std::min(leave_by_, Clock::now() + mcast::kLinger);
  loop_.wake(*this);
}

void Feed::leave_when_released() {
  if (!required() || !at_end()) leave();
}

void Feed::release_last_at(Time time) {
  if (time >= last_release_at_) return;
  last_release_at_ = time;
  loop_.wake(*this);
}

void Feed::part_in_good_order() {
  parts_.run->unreleased.trust();
  if (end_given()) parts_.run->unreleased.release_through(mcast::kNoSequence);
}

void Feed::go_on() {
  if (parts_.run->unreleased.go_on()) loop_.wake(*this);
}

void Feed::confirm_up_to(std::uint64_t sequence) {
  const auto lock = inbox_.lock();
  parts_.run->unreleased.release_through(sequence);
  loop_.wake(*this);
}

mcast::GroupLoss Feed::take_group_loss() {
  const mcast::GroupLoss loss = news_.group_losses.front();
  news_.group_losses.pop_front();
  ++group_losses_taken_;
  loop_.wake(*this);
  return loss;
}

std::optional<mcast::SlotId> Feed::take() try {
  go_on();
  const std::optional<mcast::Inlet::Arrival> arrival = fault_.empty() ? inlet().take() : std::nullopt;
  if (!arrival) return std::nullopt;
  arrivals_[arrival->id] = *arrival;
  attempts_[arrival->id] = arrival->info->attempt;
  if (required()) {
    parts_.run->unreleased.take(arrival->info->sequence);
    attempts_[arrival->id] += arrival->info->sequence < parts_.run->repeats_below ? 1U : 0U;
  }
  judged_[arrival->id] = false;
  ++lent_;
  return arrival->id;
} catch (const Error& error) {
  break_down(error);
  return std::nullopt;
}

bool Feed::exhausted() const {
  return at_end() || (news_.ending && (!fault_.empty() || parts_.inlet->empty()));
}

void Feed::release(std::size_t count, const std::function<mcast::SlotId(std::size_t)>& id_at,
                   CudaStream stream, bool done) noexcept {
  try {
    const engine::Trace trace(release_trace_);
    const bool fenced = fence(id_at(0), stream);
    const auto lock = inbox_.lock();
    for (std::size_t place = 0; place < count; ++place) queue({id_at(place), done, fenced && place == 0});
  } catch (const Error& error) {
    const auto lock = inbox_.lock();
    break_down(error);
  }
}

void Feed::reject(mcast::SlotId id) {
  const auto lock = inbox_.lock();
  if (!required()) return;
  parts_.run->unreleased.reject(arrivals_[id].info->sequence);
  inbox_.notify();  // A thread that is waiting asks for another frame.
}

void Feed::doubt(mcast::SlotId id) {
  const auto lock = inbox_.lock();
  if (!required() || end_given()) return;
  parts_.run->unreleased.doubt(arrivals_[id].info->sequence);
  parts_.run->doubts_lapse_at = Clock::now() + kLastReleases;
  inbox_.notify();
}

void Feed::judge(mcast::SlotId id, CudaStream stream, bool done) {
  const auto lock = inbox_.lock();
  if (judged_[id]) return;
  queue({id, done, fence(parts_.slots + id, stream), true});
  judged_[id] = true;
}

bool Feed::fence(std::size_t number, CudaStream stream) {
  if (device().idle(stream)) return false;
  fences_->record(number, stream);
  return true;
}

void Feed::queue(const Released& released) {
  if (!released.fenced && fenced_.empty()) return give_back(released);
  fenced_.push(released);
  fenced_verdicts_ += released.kept ? 1U : 0U;
  loop_.wake(*this);
}

void Feed::give_back(const Released& released, bool seen) {
  if (!released.kept) --lent_;
  if (required() && seen && !released.kept) {
    parts_.run->unreleased.release(arrivals_[released.id].info->sequence);
    loop_.wake(*this);
  }
  if (released.kept ? inlet().judge(released.id, released.done)
                    : inlet().release(released.id, released.done)) {
    loop_.wake(*this);
  } else if (!inlet().empty()) {
    inbox_.notify();  // The next frame may have been waiting for this one's place.
  }
}

void Feed::break_down(const std::exception& error) {
  if (fault_.empty()) fault_ = error.what();
  loop_.wake(*this);
}

void Feed::watch(std::vector<pollfd>& descriptors) const {
  descriptors.push_back({locked_out_ ? -1 : parts_.inlet->fd(), POLLIN, 0});
}

Time Feed::run(Time now) noexcept {
  try {
    const engine::Trace trace(receive_trace_);
    return turn(now);
  } catch (const std::exception& error) {
    const auto lock = inbox_.lock();
    break_down(error);
    return kNever;
  }
}

Time Feed::turn(Time now) {
  Time deadline = kNever;
  {
    const auto lock = inbox_.try_lock();
    locked_out_ = !lock;
    if (locked_out_) return now + kLockRetry;
    if (!fault_.empty()) {
      inlet().session().close(Cause::failed, fault_);
      inlet().abandon();
      fenced_.clear();
      fenced_verdicts_ = 0;
      gather_news(now);
      return kNever;
    }
    const bool passed = reclaim();
    if (passed) stay_alert(now + kSpin);
    deadline = fence_wait_.next(now, !fenced_.empty(), passed);
    exchange(now);
    deadline = std::min(deadline, lapse_doubts(now));
    end_session(now);
    if (last_release_at_ > now) deadline = std::min(deadline, last_release_at_);
  }
  deadline = std::min(deadline, inlet().run(now));
  const auto lock = inbox_.try_lock();
  if (!lock) return now;
  gather_news(now);
  return deadline;
}

// A program that has dropped its last frame, or whose own publisher needs the slot, may be waiting for that
// publisher, and would never ask for another. Returns when to look again.
Time Feed::lapse_doubts(Time now) {
  Run& run = *parts_.run;
  if (run.doubts_lapse_at == kNever || !(run.in_this_process || at_end())) return kNever;
  if (now < run.doubts_lapse_at) return run.doubts_lapse_at;
  run.unreleased.trust();
  return run.doubts_lapse_at = kNever;
}

// Closes the session if its time has come. Verdicts and releases go before the goodbye, if the kernels that
// they wait for finish in time.
void Feed::end_session(Time now) {
  mcast::Session& session = inlet().session();
  const mcast::Unreleased& unreleased = parts_.run->unreleased;
  session.confirm({required() ? unreleased.released_below() : 0, group_losses_taken_});
  const bool has_all = at_end() && (!required() || unreleased.empty() ||
                                    (now >= last_release_at_ && unreleased.only_newest()));
  const bool leaves = leave_by_ != kNever && (fenced_.empty() || now >= leave_by_);
  if (leaves || (required() && has_all)) session.close(has_all ? Cause::finished : Cause::left);
}

// Gives the inlet the frames that their CUDA streams have finished with. Returns whether there were any.
bool Feed::reclaim() {
  const std::size_t before = fenced_.size();
  while (!fenced_.empty() &&
         (!fenced_.front().fenced ||
          fences_->passed(fenced_.front().id + (fenced_.front().kept ? parts_.slots : 0)))) {
    fenced_verdicts_ -= fenced_.front().kept ? 1U : 0U;
    give_back(fenced_.pop());
  }
  return fenced_.size() != before;
}

// The counters go with the frames, so that whoever takes the last one sees them whole.
void Feed::exchange(Time now) {
  if (inlet().exchange(now)) inbox_.notify();
  news_.counters = inlet().counters();
}

void Feed::gather_news(Time now) {
  mcast::Session& session = inlet().session();
  exchange(now);
  news_.alive_until = session.alive_until();
  bool changed = false;
  if (session.start() && !news_.start) {
    news_.start = session.start();
    welcome_ = session.welcome();
    parts_.run->repeats_below = std::max(parts_.run->repeats_below, start().repeats_below);
    changed = true;
  }
  for (mcast::Notice& notice : session.take_notices()) {
    news_.notice_bytes += notice.bytes;
    news_.notices.push_back(std::move(notice));
    changed = true;
  }
  for (const mcast::GroupLoss& loss : session.take_group_losses()) {
    news_.group_losses.push_back(loss);
    changed = true;
  }
  const mcast::NoteLog::Amount unread{std::max(news_.notices.size(), news_.group_losses.size()),
                                      news_.notice_bytes};
  if (changed && unread.exceeds(mcast::NoteLog::kMost) && fault_.empty()) {
    break_down(
        Error(ErrorCode::exhausted, fmt::format("over {} markers are unread, or over {} MiB of them",
                                                limits::kUnreadMarkers, limits::kUnreadMarkerBytes >> 20U)));
  }
  if (session.end() && !news_.end) {
    news_.end = session.end();
    news_.source_failure = session.source_failure();
    if (required()) loop_.wake(*this);  // It may have released all already.
    changed = true;
  }
  if (inlet().closed() && !news_.ending) {
    news_.ending = fault_.empty() ? Ending{session.cause(), session.why(), session.dropped(),
                                           session.multicast_blocked()}
                                  : Ending{Cause::failed, fault_};
    news_.known_below = inlet().known_below();
    changed = true;
  }
  if (const std::optional<mcast::Complaint> complaint = session.take_complaint();
      complaint && leave_by_ == kNever) {
    parts_.on_complaint(*complaint);
  }
  if (changed) inbox_.notify_all();
}

}  // namespace framecast::pipeline
