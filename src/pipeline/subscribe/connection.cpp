#include "pipeline/subscribe/connection.hpp"

#include "engine/fail.hpp"
#include "engine/trace.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::pipeline {

using Cause = mcast::Session::Cause;

constexpr Duration kLockRetry = std::chrono::microseconds(200);
// A poll after so long finds the slots that came back with no wake, and the publisher's last sign of life.
constexpr Duration kTendEvery = std::chrono::milliseconds(1);

Connection::Connection(Parts given)
    : Lender(std::move(given)),
      receive_trace_(trace_name(device(), "receive", stream())),
      path_(receiver().path()) {
  path_.why += parts().passed_over;
  if (!parts().interfaces.empty()) path_.interface = parts().interfaces;
  path_.multicast_blocked = parts().multicast_blocked;
  driver().start(*this);
}

Connection::~Connection() {
  {
    auto lock = driver().lock();
    leave();
    const auto ended = [&] { return news_.ending.has_value(); };
    driver().wait_aside(lock, 3 * mcast::kLinger, ended);
    if (!ended())
      break_down(Error(ErrorCode::timed_out, "it did not close in time"));  // That ends its copies.
    driver().wait_aside(lock, 3 * mcast::kLinger, ended);
    if (any_unconfirmed()) driver().wait_aside(lock, kForever, [&] { return !any_unconfirmed(); });
  }
  driver().stop();
}

std::optional<Connection::Ending> Connection::await_start(const std::stop_token& stop) {
  const std::stop_callback cancel(stop, [this] {
    const auto lock = driver().lock();
    leave();
  });
  auto lock = driver().lock();
  driver().wait_aside(lock, kForever, [&] { return news_.start || news_.ending; });
  return news_.start ? std::nullopt : news_.ending;
}

void Connection::leave() {
  leave_by_ = std::min(leave_by_, time() + mcast::kLinger);
  driver().wake();
}

void Connection::leave_when_released() {
  if (!required() || !at_end()) leave();
}

void Connection::release_last_at(Time when) {
  if (when >= last_release_at_) return;
  last_release_at_ = when;
  driver().wake();
}

void Connection::part_in_good_order() {
  parts().run->unreleased.trust();
  if (end_given()) parts().run->unreleased.release_through(mcast::kNoSequence);
}

mcast::GroupLoss Connection::take_group_loss() {
  const mcast::GroupLoss loss = news_.group_losses.front();
  news_.group_losses.pop_front();
  ++group_losses_taken_;
  driver().wake();
  return loss;
}

bool Connection::exhausted() const {
  if (any_unconfirmed()) return false;
  return at_end() || (news_.ending && (!fault().empty() || receiver().empty()));
}

void Connection::doubt(mcast::SlotId id) {
  const auto lock = driver().lock();
  if (!required() || end_given()) return;
  parts().run->unreleased.doubt(held(id).info->sequence);
  parts().run->doubts_lapse_at = time() + kLastReleases;
  notify();
}

Time Connection::run(Time now) noexcept {
  try {
    const engine::Trace trace(receive_trace_);
    return poll(now);
  } catch (const std::exception& error) {
    const auto lock = driver().lock();
    break_down(error);
    return kNever;
  }
}

// It takes the lock only for a reason, as the user and other threads' connections need it too.
Time Connection::poll(Time now) {
  if (driver().take_wake() || locked_out_ || now >= std::min(tend_at_, tended_at_ + kTendEvery) ||
      receiver().has_news()) {
    const auto lock = driver().try_lock();
    locked_out_ = !lock;
    if (locked_out_) return now + kLockRetry;
    if (!fault().empty()) {
      receiver().session().close(Cause::failed, fault());
      receiver().abandon();
      abandon_releases();
      take_confirmations();
      gather_news(now);
      return kNever;
    }
    tend_at_ = tend(now);
    tended_at_ = now;
  }
  const Time deadline = std::min(tend_at_, receiver().run(now));
  if (!receiver().has_news()) return deadline;
  const auto lock = driver().try_lock();
  if (!lock) return now;
  gather_news(now);
  return deadline;
}

// Acts on what the user has done. Returns when to call again.
Time Connection::tend(Time now) {
  const bool confirmed = take_confirmations();
  const bool passed = reclaim() || confirmed;
  if (passed) driver().expect_news_until(now + kSpin);
  Time deadline = fence_wait_.next(now, !settled(), passed);
  gather_news(now);
  deadline = std::min(deadline, lapse_doubts(now));
  end_session(now);
  return last_release_at_ > now ? std::min(deadline, last_release_at_) : deadline;
}

// A program that has dropped its last frame, or whose own publisher needs the slot, may be waiting for that
// publisher, and would never ask for another. Returns when to look again.
Time Connection::lapse_doubts(Time now) {
  Run& run = *parts().run;
  if (run.doubts_lapse_at == kNever || !(run.in_this_process || at_end())) return kNever;
  if (now < run.doubts_lapse_at) return run.doubts_lapse_at;
  run.unreleased.trust();
  return run.doubts_lapse_at = kNever;
}

// Closes the session if its time has come. Verdicts and releases go before the goodbye, if the kernels that
// they wait for finish in time.
void Connection::end_session(Time now) {
  mcast::Session& session = receiver().session();
  const mcast::Unreleased& unreleased = parts().run->unreleased;
  session.confirm({required() ? unreleased.released_below() : 0, group_losses_taken_});
  const bool has_all = at_end() && (!required() || unreleased.empty() ||
                                    (now >= last_release_at_ && unreleased.only_newest()));
  const bool leaves = leave_by_ != kNever && (!releasing() || now >= leave_by_);
  if (leaves || (required() && has_all)) session.close(has_all ? Cause::finished : Cause::left);
}

void Connection::gather_news(Time now) {
  mcast::Session& session = receiver().session();
  if (receiver().exchange(now)) notify();
  news_.alive_until = session.alive_until();
  news_.culprit = session.culprit();
  bool changed = false;
  if (session.start() && !news_.start) {
    news_.start = session.start();
    begin(session.welcome());
    path_.early = receiver().delivers_early();
    parts().run->repeats_below = std::max(parts().run->repeats_below, start().repeats_below);
    changed = true;
  }
  for (mcast::WholeEvent& whole_event : session.take_whole_events()) {
    news_.whole_event_bytes += whole_event.bytes;
    news_.whole_events.push_back(std::move(whole_event));
    changed = true;
  }
  for (const mcast::GroupLoss& loss : session.take_group_losses()) {
    news_.group_losses.push_back(loss);
    changed = true;
  }
  const mcast::EventLog::Amount unread{std::max(news_.whole_events.size(), news_.group_losses.size()),
                                       news_.whole_event_bytes};
  if (changed && unread.exceeds(mcast::EventLog::kMax) && fault().empty()) {
    break_down(
        Error(ErrorCode::exhausted, fmt::format("over {} markers are unread, or over {} MiB of them",
                                                limits::kUnreadMarkers, limits::kUnreadMarkerBytes >> 20U)));
  }
  if (session.end() && !news_.end) {
    news_.end = session.end();
    news_.source_failure = session.source_failure();
    note_ending();
    if (required()) driver().wake();  // It may have released all already.
    changed = true;
  }
  if (receiver().closed() && !news_.ending) {
    news_.ending = fault().empty() ? Ending{session.cause(), session.why(), session.dropped(),
                                            session.multicast_blocked(), session.culprit()}
                                   : Ending{Cause::failed, fault()};
    news_.known_below = receiver().known_below();
    note_ending();
    changed = true;
  }
  if (const std::optional<mcast::Complaint> complaint = session.take_complaint();
      complaint && leave_by_ == kNever) {
    parts().on_complaint(*complaint);
  }
  if (!changed) return;
  if (parts().run->on_news) parts().run->on_news();
  driver().notify_all();
}

}  // namespace framecast::pipeline
