#include "pipeline/subscribe/connection.hpp"

#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/trace.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::pipeline {

using Cause = mcast::Session::Cause;

constexpr Duration kLockRetry = std::chrono::microseconds(200);
// A poll after so long finds the slots that came back with no wake, and the publisher's last sign of life.
constexpr Duration kTendEvery = std::chrono::milliseconds(1);

Connection::Connection(Parts parts)
    : parts_(std::move(parts)),
      driver_(*parts_.driver),
      receive_trace_(trace_name(*parts_.device, "receive", parts_.stream)),
      release_trace_(trace_name(*parts_.device, "release", parts_.stream)),
      path_(parts_.receiver->path()),
      worker_(receiver().session().interest().delivery == Delivery::worker),
      arrivals_(ids()),
      attempts_(ids()),
      taken_at_(ids()),
      slices_(sliced() ? parts_.slots : 0),
      spares_(parts_.spare_slots),
      fences_(parts_.device->fences(2 * ids())),
      fenced_(2 * ids()),
      judged_(ids()) {
  path_.why += parts_.passed_over;
  if (!parts_.interfaces.empty()) path_.interface = parts_.interfaces;
  path_.multicast_blocked = parts_.multicast_blocked;
  driver_.start(*this);
}

Connection::~Connection() {
  {
    auto lock = driver_.lock();
    leave();
    const auto ended = [&] { return news_.ending.has_value(); };
    driver_.wait_aside(lock, 3 * mcast::kLinger, ended);
    if (!ended())
      break_down(Error(ErrorCode::timed_out, "it did not close in time"));  // That ends its copies.
    driver_.wait_aside(lock, 3 * mcast::kLinger, ended);
    if (any_unconfirmed()) driver_.wait_aside(lock, kForever, [&] { return !any_unconfirmed(); });
  }
  driver_.stop();
}

std::optional<Connection::Ending> Connection::await_start(const std::stop_token& stop) {
  const std::stop_callback cancel(stop, [this] {
    const auto lock = driver_.lock();
    leave();
  });
  auto lock = driver_.lock();
  driver_.wait_aside(lock, kForever, [&] { return news_.start || news_.ending; });
  return news_.start ? std::nullopt : news_.ending;
}

void Connection::leave() {
  leave_by_ = std::min(leave_by_, time() + mcast::kLinger);
  driver_.wake();
}

void Connection::leave_when_released() {
  if (!required() || !at_end()) leave();
}

void Connection::release_last_at(Time when) {
  if (when >= last_release_at_) return;
  last_release_at_ = when;
  driver_.wake();
}

void Connection::part_in_good_order() {
  parts_.run->unreleased.trust();
  if (end_given()) parts_.run->unreleased.release_through(mcast::kNoSequence);
}

void Connection::go_on() {
  if (parts_.run->unreleased.go_on()) driver_.wake();
}

void Connection::confirm_up_to(std::uint64_t sequence) {
  const auto lock = driver_.lock();
  parts_.run->unreleased.release_through(sequence);
  driver_.wake();
}

mcast::GroupLoss Connection::take_group_loss() {
  const mcast::GroupLoss loss = news_.group_losses.front();
  news_.group_losses.pop_front();
  ++group_losses_taken_;
  driver_.wake();
  return loss;
}

const mcast::TransportReceiver::Arrival* Connection::take() try {
  go_on();
  const std::optional<mcast::TransportReceiver::Arrival> arrival =
      fault_.empty() ? receiver().take() : std::nullopt;
  if (!arrival) return nullptr;
  arrivals_[arrival->id] = *arrival;
  if (const std::optional<Cut>& cut = parts_.run->cut) {
    mcast::FrameInfo& slice = slices_[arrival->id] = *arrival->info;
    slice.bytes = static_cast<std::uint32_t>(cut->bytes_of(slice.bytes));
    arrivals_[arrival->id].info = &slice;
    arrivals_[arrival->id].payload += cut->offset;
  }
  attempts_[arrival->id] = arrival->info->attempt;
  if (required()) {
    parts_.run->unreleased.take(arrival->info->sequence);
    attempts_[arrival->id] += arrival->info->sequence < parts_.run->repeats_below ? 1U : 0U;
  }
  judged_[arrival->id] = false;
  ++lent_;
  if (Origin::matters()) taken_at_[arrival->id] = time();
  if (early_) early_->on_taken(*arrival, taken_at_[arrival->id]);
  if (receiver().owes_credit() || arrival->early) driver_.wake();
  return &arrivals_[arrival->id];
} catch (const Error& error) {
  break_down(error);
  return nullptr;
}

void Connection::discard(mcast::SlotId id) {
  // An early publisher takes this slot's release for that of its earlier frame too, so they keep their order.
  early_ ? queue({id, false, false}) : give_back({id, false, false}, false);
}

bool Connection::crowded() const {
  const auto lock = driver_.lock();
  return 2 * (lent_ - spares_.used()) >= std::min(slots(), welcome_.slots);
}

std::optional<mcast::SlotId> Connection::set_aside(mcast::SlotId id) {
  auto lock = driver_.lock();
  const std::optional<std::uint32_t> spare = spares_.take();
  if (!spare) return std::nullopt;
  ++lent_;
  lock.unlock();
  const mcast::SlotId copy = slots() + *spare;
  arrivals_[copy] = {copy, held(id).payload, held(id).info, path_.transport == Transport::local};
  attempts_[copy] = attempts_[id];
  try {
    spares_.fill(*spare, arrivals_[copy], device(), description().frame_bytes);
  } catch (...) {
    release_now(copy, true);
    throw;
  }
  release_now(id, true);
  return copy;
}

void Connection::deliver(mcast::SlotId id) {
  if (early_ && !early_->on_delivered(id)) note_void(held(id).info->sequence);
}

bool Connection::take_confirmations() {
  bool any = false;
  for (; any_unconfirmed(); any = true) {
    const std::optional<mcast::TransportReceiver::Confirmation> verdict = receiver().next_confirmation();
    if (!verdict) break;
    if (early_->judge(verdict->whole)) note_void(verdict->sequence);
    warned_of_void_ = warned_of_void_ && !verdict->whole;
  }
  if (any) driver_.notify_aside();
  // The stream's end, or the next frame, may have been waiting for these.
  if (any && (news_.end || news_.ending || !receiver().empty())) notify();
  return any;
}

void Connection::note_void(std::uint64_t sequence) {
  std::deque<Missed>& voided = parts_.run->voided;
  if (voided.empty() || voided.back().first + voided.back().count != sequence)
    voided.push_back({sequence, 0, Missed::Cause::broken});
  ++voided.back().count;
  if (!std::exchange(warned_of_void_, true)) {
    engine::log_warning(
        fmt::format("{}: frame {} came early and is void, as a publisher failed before it was whole",
                    parts_.stream, sequence));
  }
  notify();
}

std::optional<Missed> Connection::take_voided() {
  if (early_) early_->on_told();
  std::deque<Missed>& voided = parts_.run->voided;
  if (voided.empty()) return std::nullopt;
  const Missed first = voided.front();
  voided.pop_front();
  return first;
}

Result<> Connection::await_confirmation(mcast::SlotId id, Timeout timeout) {
  if (!held(id).early) return Result<>(std::monostate());
  auto lock = driver_.lock();
  take_confirmations();
  const EarlyLoans::State& state = (*early_)[id].state;
  driver_.wait_aside(lock, timeout, [&] { return state != EarlyLoans::State::unconfirmed; });
  if (state == EarlyLoans::State::unconfirmed) return Result<>(Outcome::timed_out);
  if (state == EarlyLoans::State::whole) return Result<>(std::monostate());
  return Result<>(Outcome::failed,
                  fmt::format("frame {} of {} is void, as a publisher failed before it was whole",
                              held(id).info->sequence, parts_.stream),
                  ErrorCause::frames_lost);
}

void Connection::assign_origin(mcast::SlotId id, Origin& origin) const {
  if (early_) return origin.assign_from(early_->input(), (*early_)[id].number, taken_at_[id]);
  origin.assign_from(nullptr, 0, taken_at_[id]);
}

bool Connection::exhausted() const {
  if (any_unconfirmed()) return false;
  return at_end() || (news_.ending && (!fault_.empty() || parts_.receiver->empty()));
}

void Connection::release(std::size_t count, const std::function<mcast::SlotId(std::size_t)>& id_at,
                         CudaStream stream, bool done) noexcept {
  try {
    const engine::Trace trace(release_trace_);
    if (count == 1 && held(id_at(0)).read.word != nullptr && !device().idle(stream)) {
      engine::StreamOrder order(device(), stream);
      prepare_release(id_at(0), order);
      order.flush();
      return commit_release(id_at(0));
    }
    const bool fenced = fence(id_at(0), stream);
    const auto lock = driver_.lock();
    for (std::size_t place = 0; place < count; ++place) queue({id_at(place), done, fenced && place == 0});
  } catch (const Error& error) {
    const auto lock = driver_.lock();
    for (std::size_t place = 0; early_ && place < count; ++place) early_->on_released(id_at(place), time());
    on_stream_error(error);
  }
}

void Connection::release_now(mcast::SlotId id, bool done) {
  if (!done) reject(id);
  const auto lock = driver_.lock();
  queue({id, done, false});
}

void Connection::prepare_release(mcast::SlotId id, engine::StreamOrder& order) {
  if (held(id).read.word != nullptr) order.add(held(id).read);
  order.add(fences_->prepare(id, order.stream()));
}

void Connection::commit_release(mcast::SlotId id) noexcept {
  fences_->commit(id);
  const auto lock = driver_.lock();
  if (held(id).read.word != nullptr) receiver().promise(id);
  queue({id, true, true});
}

void Connection::reject(mcast::SlotId id) {
  const auto lock = driver_.lock();
  if (!required()) return;
  parts_.run->unreleased.reject(arrivals_[id].info->sequence);
  notify();  // A thread that is waiting asks for another frame.
}

void Connection::doubt(mcast::SlotId id) {
  const auto lock = driver_.lock();
  if (!required() || end_given()) return;
  parts_.run->unreleased.doubt(arrivals_[id].info->sequence);
  parts_.run->doubts_lapse_at = time() + kLastReleases;
  notify();
}

void Connection::judge(mcast::SlotId id, CudaStream stream, bool done) {
  const auto lock = driver_.lock();
  if (judged_[id]) return;
  queue({id, done, fence(ids() + id, stream), true});
  judged_[id] = true;
}

bool Connection::fence(std::size_t number, CudaStream stream) {
  if (device().idle(stream)) return false;
  device().record(*fences_, number, stream);
  return true;
}

void Connection::notify() {
  if (parts_.run->on_news) parts_.run->on_news();
  driver_.notify();
}

void Connection::queue(const Released& released) {
  if (early_ && !released.kept) early_->on_released(released.id, time());
  if (!released.fenced && fenced_.empty()) return give_back(released);
  fenced_.push(released);
  fenced_verdicts_ += released.kept ? 1U : 0U;
  driver_.wake();
}

void Connection::give_back(const Released& released, bool seen) {
  if (!released.kept) --lent_;
  if (released.id >= slots()) return released.kept ? void() : spares_.give(released.id - slots());
  if (required() && seen && !released.kept) {
    parts_.run->unreleased.release(arrivals_[released.id].info->sequence);
    driver_.wake();
  }
  // A worker gives one verdict on each frame: with its release, unless it has done so before.
  const bool judges = worker_ && (released.kept || !judged_[released.id]);
  if (receiver().give_back(
          {released.id, judges ? std::optional(released.done) : std::nullopt, released.kept})) {
    driver_.nudge();
  } else if (receiver().borrows() && !receiver().empty()) {
    notify();  // The next frame may have been waiting for this one's place.
  }
}

void Connection::break_down(const std::exception& error) {
  if (fault_.empty()) fault_ = error.what();
  driver_.wake();
}

// The driver says only that some kernel used a bad address.
void Connection::on_stream_error(const Error& error) {
  if (error.code() != ErrorCode::system || !fault_.empty()) return break_down(error);
  receiver().on_gpu_fault();
  if (!receiver().kernel_route()) return break_down(error);
  const char* shared =
      device().under_mps() ? "; under MPS, another process's fault or death can cause it too" : "";
  break_down(
      Error(error.code(), fmt::format("{}; if a kernel wrote to a frame of {}, that is the cause: the frames "
                                      "are read-only, so copy one first, or subscribe as writable{}",
                                      error.what(), parts_.stream, shared)));
  engine::log_warning(fault_);
}

Time Connection::run(Time now) noexcept {
  try {
    const engine::Trace trace(receive_trace_);
    return poll(now);
  } catch (const std::exception& error) {
    const auto lock = driver_.lock();
    break_down(error);
    return kNever;
  }
}

// It takes the lock only for a reason, as the user and other threads' connections need it too.
Time Connection::poll(Time now) {
  if (driver_.take_wake() || locked_out_ || now >= std::min(tend_at_, tended_at_ + kTendEvery) ||
      receiver().has_news()) {
    const auto lock = driver_.try_lock();
    locked_out_ = !lock;
    if (locked_out_) return now + kLockRetry;
    if (!fault_.empty()) {
      receiver().session().close(Cause::failed, fault_);
      receiver().abandon();
      fenced_.clear();
      fenced_verdicts_ = 0;
      take_confirmations();
      gather_news(now);
      return kNever;
    }
    tend_at_ = tend(now);
    tended_at_ = now;
  }
  const Time deadline = std::min(tend_at_, receiver().run(now));
  if (!receiver().has_news()) return deadline;
  const auto lock = driver_.try_lock();
  if (!lock) return now;
  gather_news(now);
  return deadline;
}

// Acts on what the user has done. Returns when to call again.
Time Connection::tend(Time now) {
  const bool confirmed = take_confirmations();
  const bool passed = reclaim() || confirmed;
  if (passed) driver_.expect_news_until(now + kSpin);
  Time deadline = fence_wait_.next(now, !fenced_.empty() || any_unconfirmed(), passed);
  gather_news(now);
  deadline = std::min(deadline, lapse_doubts(now));
  end_session(now);
  return last_release_at_ > now ? std::min(deadline, last_release_at_) : deadline;
}

// A program that has dropped its last frame, or whose own publisher needs the slot, may be waiting for that
// publisher, and would never ask for another. Returns when to look again.
Time Connection::lapse_doubts(Time now) {
  Run& run = *parts_.run;
  if (run.doubts_lapse_at == kNever || !(run.in_this_process || at_end())) return kNever;
  if (now < run.doubts_lapse_at) return run.doubts_lapse_at;
  run.unreleased.trust();
  return run.doubts_lapse_at = kNever;
}

// Closes the session if its time has come. Verdicts and releases go before the goodbye, if the kernels that
// they wait for finish in time.
void Connection::end_session(Time now) {
  mcast::Session& session = receiver().session();
  const mcast::Unreleased& unreleased = parts_.run->unreleased;
  session.confirm({required() ? unreleased.released_below() : 0, group_losses_taken_});
  const bool has_all = at_end() && (!required() || unreleased.empty() ||
                                    (now >= last_release_at_ && unreleased.only_newest()));
  const bool leaves = leave_by_ != kNever && (fenced_.empty() || now >= leave_by_);
  if (leaves || (required() && has_all)) session.close(has_all ? Cause::finished : Cause::left);
}

// Gives the receiver the frames that their CUDA streams have finished with. Returns whether there were any.
bool Connection::reclaim() try {
  const std::size_t before = fenced_.size();
  while (!fenced_.empty() && (!fenced_.front().fenced ||
                              fences_->passed(fenced_.front().id + (fenced_.front().kept ? ids() : 0)))) {
    fenced_verdicts_ -= fenced_.front().kept ? 1U : 0U;
    give_back(fenced_.pop());
  }
  return fenced_.size() != before;
} catch (const Error& error) {
  on_stream_error(error);
  return false;
}

void Connection::gather_news(Time now) {
  mcast::Session& session = receiver().session();
  if (receiver().exchange(now)) notify();
  news_.alive_until = session.alive_until();
  news_.culprit = session.culprit();
  bool changed = false;
  if (session.start() && !news_.start) {
    news_.start = session.start();
    welcome_ = session.welcome();
    path_.early = receiver().delivers_early();
    if (path_.early) early_ = std::make_unique<EarlyLoans>(epoch(), slots(), welcome_.slots);
    parts_.run->repeats_below = std::max(parts_.run->repeats_below, start().repeats_below);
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
  if (changed && unread.exceeds(mcast::EventLog::kMax) && fault_.empty()) {
    break_down(
        Error(ErrorCode::exhausted, fmt::format("over {} markers are unread, or over {} MiB of them",
                                                limits::kUnreadMarkers, limits::kUnreadMarkerBytes >> 20U)));
  }
  if (session.end() && !news_.end) {
    news_.end = session.end();
    news_.source_failure = session.source_failure();
    if (required()) driver_.wake();  // It may have released all already.
    changed = true;
  }
  if (receiver().closed() && !news_.ending) {
    news_.ending = fault_.empty() ? Ending{session.cause(), session.why(), session.dropped(),
                                           session.multicast_blocked(), session.culprit()}
                                  : Ending{Cause::failed, fault_};
    news_.known_below = receiver().known_below();
    changed = true;
  }
  if (const std::optional<mcast::Complaint> complaint = session.take_complaint();
      complaint && leave_by_ == kNever) {
    parts_.on_complaint(*complaint);
  }
  if (!changed) return;
  if (parts_.run->on_news) parts_.run->on_news();
  driver_.notify_all();
}

}  // namespace framecast::pipeline
