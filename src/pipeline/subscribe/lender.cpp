#include "pipeline/subscribe/lender.hpp"

#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/trace.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::pipeline {

Lender::Lender(Parts parts)
    : parts_(std::move(parts)),
      driver_(*parts_.driver),
      release_trace_(trace_name(*parts_.device, "release", parts_.stream)),
      local_(receiver().path().transport == Transport::local),
      worker_(receiver().session().interest().delivery == Delivery::worker),
      arrivals_(ids()),
      attempts_(ids()),
      taken_at_(ids()),
      slices_(sliced() ? parts_.slots : 0),
      spares_(parts_.spare_slots),
      fences_(parts_.device->fences(2 * ids())),
      fenced_(2 * ids()),
      judged_(ids()) {}

void Lender::begin(const mcast::Welcome& welcome) {
  welcome_ = welcome;
  if (receiver().delivers_early()) early_ = std::make_unique<EarlyLoans>(epoch(), slots(), welcome_.slots);
}

void Lender::abandon_releases() {
  fenced_.clear();
  fenced_verdicts_ = 0;
}

void Lender::go_on() {
  if (parts_.run->unreleased.go_on()) driver_.wake();
}

void Lender::confirm_up_to(std::uint64_t sequence) {
  const auto lock = driver_.lock();
  parts_.run->unreleased.release_through(sequence);
  driver_.wake();
}

const mcast::TransportReceiver::Arrival* Lender::take() try {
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

void Lender::discard(mcast::SlotId id) {
  // An early publisher takes this slot's release for that of its earlier frame too, so they keep their order.
  early_ ? queue({id, false, false}) : give_back({id, false, false}, false);
}

bool Lender::crowded() const {
  const auto lock = driver_.lock();
  return 2 * (lent_ - spares_.used()) >= std::min(slots(), welcome_.slots);
}

std::optional<mcast::SlotId> Lender::set_aside(mcast::SlotId id) {
  auto lock = driver_.lock();
  const std::optional<std::uint32_t> spare = spares_.take();
  if (!spare) return std::nullopt;
  ++lent_;
  lock.unlock();
  const mcast::SlotId copy = slots() + *spare;
  arrivals_[copy] = {copy, held(id).payload, held(id).info, local_};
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

void Lender::deliver(mcast::SlotId id) {
  if (early_ && !early_->on_delivered(id)) note_void(held(id).info->sequence);
}

bool Lender::take_confirmations() {
  bool any = false;
  for (; any_unconfirmed(); any = true) {
    const std::optional<mcast::TransportReceiver::Confirmation> verdict = receiver().next_confirmation();
    if (!verdict) break;
    if (early_->judge(verdict->whole)) note_void(verdict->sequence);
    warned_of_void_ = warned_of_void_ && !verdict->whole;
  }
  if (any) driver_.notify_aside();
  // The stream's end, or the next frame, may have been waiting for these.
  if (any && (ending_ || !receiver().empty())) notify();
  return any;
}

void Lender::note_void(std::uint64_t sequence) {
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

std::optional<Missed> Lender::take_voided() {
  if (early_) early_->on_told();
  std::deque<Missed>& voided = parts_.run->voided;
  if (voided.empty()) return std::nullopt;
  const Missed first = voided.front();
  voided.pop_front();
  return first;
}

Result<> Lender::await_confirmation(mcast::SlotId id, Timeout timeout) {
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

void Lender::assign_origin(mcast::SlotId id, Origin& origin) const {
  if (early_) return origin.assign_from(early_->input(), (*early_)[id].number, taken_at_[id]);
  origin.assign_from(nullptr, 0, taken_at_[id]);
}

void Lender::release(std::size_t count, const std::function<mcast::SlotId(std::size_t)>& id_at,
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

void Lender::release_now(mcast::SlotId id, bool done) {
  if (!done) reject(id);
  const auto lock = driver_.lock();
  queue({id, done, false});
}

void Lender::prepare_release(mcast::SlotId id, engine::StreamOrder& order) {
  if (held(id).read.word != nullptr) order.add(held(id).read);
  order.add(fences_->prepare(id, order.stream()));
}

void Lender::commit_release(mcast::SlotId id) noexcept {
  fences_->commit(id);
  const auto lock = driver_.lock();
  if (held(id).read.word != nullptr) receiver().promise(id);
  queue({id, true, true});
}

void Lender::reject(mcast::SlotId id) {
  const auto lock = driver_.lock();
  if (!required()) return;
  parts_.run->unreleased.reject(arrivals_[id].info->sequence);
  notify();  // A thread that is waiting asks for another frame.
}

void Lender::judge(mcast::SlotId id, CudaStream stream, bool done) {
  const auto lock = driver_.lock();
  if (judged_[id]) return;
  queue({id, done, fence(ids() + id, stream), true});
  judged_[id] = true;
}

bool Lender::fence(std::size_t number, CudaStream stream) {
  if (device().idle(stream)) return false;
  device().record(*fences_, number, stream);
  return true;
}

void Lender::notify() {
  if (parts_.run->on_news) parts_.run->on_news();
  driver_.notify();
}

void Lender::queue(const Released& released) {
  if (early_ && !released.kept) early_->on_released(released.id, time());
  if (!released.fenced && fenced_.empty()) return give_back(released);
  fenced_.push(released);
  fenced_verdicts_ += released.kept ? 1U : 0U;
  driver_.wake();
}

void Lender::give_back(const Released& released, bool seen) {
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

bool Lender::reclaim() try {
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

void Lender::break_down(const std::exception& error) {
  if (fault_.empty()) fault_ = error.what();
  driver_.wake();
}

// The driver says only that some kernel used a bad address.
void Lender::on_stream_error(const Error& error) {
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

}  // namespace framecast::pipeline
