#include "pipeline/subscribe/core.hpp"

namespace framecast::pipeline {

std::optional<Delivered> StreamCore::next_of(Sequencer& sequencer, TakeTime& time) {
  std::optional<Delivered> item = sequencer.next(time);
  if (!item && sequencer.failover().stranded()) start_rejoin(sequencer.epoch(), std::nullopt);
  if (!item || !item->event || !sequencer.over()) return item;
  sequencers_.deactivate(sequencer);
  plans_.erase(sequencer.epoch());
  if (const std::optional<Crash> crash = sequencer.crash()) {
    note_crash(*crash);
  } else if (failure_.message.empty()) {
    failure_ = sequencer.failure();
  }
  if (item->event->kind == Event::Kind::finished)
    finished_at_ = std::max(finished_at_, sequencer.alive_until());
  if (plan_.options.ordered) excuse_workers();
  return item;
}

std::string StreamCore::loss() {
  const auto lock = inbox_.lock();
  const std::string loss = describe_loss();
  return loss.empty() ? last_run_loss_ : loss;
}

void StreamCore::put_back(Delivered frame) {
  auto lock = inbox_.lock();
  if (closed_) {
    lock.unlock();
    return frame.connection->release_now(frame.id, false);
  }
  put_back_.push_front(std::move(frame));
  inbox_.notify();
}

bool StreamCore::closed() {
  const auto lock = inbox_.lock();
  return closed_;
}

bool StreamCore::has_publishers() {
  const auto lock = inbox_.lock();
  return !sequencers_.active().empty() || unsettled();
}

StreamCore::Standing StreamCore::standing() {
  const auto lock = inbox_.lock();
  if (!complete_ && delivery() == Delivery::lossless && sequencers_.active().empty())
    missed_runs_.catch_up([this] { try_to_enrol(0); });
  return {!sequencers_.active().empty() || unsettled() || opening_, earlier_publishers_ + publishers_ever_,
          describe_loss()};
}

void StreamCore::write_off() {
  const auto lock = inbox_.lock();
  missed_runs_.write_off();
}

std::shared_ptr<Connection> StreamCore::sole_connection() {
  const auto lock = inbox_.lock();
  return sequencers_.active().size() == 1 ? sequencers_.active().front()->connection() : nullptr;
}

// A loop's variable still holds the last frame when the loop ends, and must not keep a publisher from
// finishing.
Result<> StreamCore::give_end() {
  Result<> end = no_value(false);
  if (closed_) return end;
  for (const std::shared_ptr<Connection>& connection : sequencers_.retired()) {
    if (!plan_.shareable)
      connection->release_last_at(Clock::now() + kLastReleases);  // A relay confirms its own frames.
  }
  if (plan_.options.persistent) {
    last_run_loss_ = describe_loss();
    missed_runs_.write_off();
    sequencers_.write_off();
    earlier_publishers_ += std::exchange(publishers_ever_, 0);
    failure_ = {};
    vacancies_.clear();
  }
  return end;
}

Result<> StreamCore::no_value(bool timed_out) const {
  if (!timed_out) {
    Failure why = failure_.message.empty() && !vacancies_.empty() ? vacancies_.front().failure : failure_;
    if (!expulsion_.empty()) why = {expulsion_, ErrorCause::no_right};
    if (why.message.empty()) why = {describe_loss(), ErrorCause::frames_lost};
    return closed_ || why.message.empty() ? Result<>(Outcome::ended)
                                          : Result<>(Outcome::failed, why.message, why.cause);
  }
  if (sequencers_.active().empty() && !vacancies_.empty())
    return Result<>(Outcome::timed_out, vacancies_.back().failure.message);
  for (const Sequencer* one : sequencers_.active()) {
    if (one->failover().stranded()) return Result<>(Outcome::timed_out, one->failover().trouble());
  }
  if (!description_) {
    return Result<>(Outcome::timed_out, "no publisher has come to " + plan_.runtime->control().name());
  }
  const bool clogged = std::ranges::any_of(
      sequencers_.active(), [&](const Sequencer* sequencer) { return sequencer->clogged(slots_); });
  if (!clogged) return Result<>(Outcome::timed_out);
  return Result<>(Outcome::timed_out, "this subscriber holds all the frames that it may; release one",
                  ErrorCause::holds_all_frames);
}

// Frames of other sources may come as fast as they are passed over.
Result<> StreamCore::receive_each(std::size_t most, bool events, Timeout timeout, const Accept& accept) {
  const Time limit = plan_.options.sources.empty() ? kNever : deadline_in(timeout);
  for (;; timeout = limit - Clock::now()) {
    if (std::optional<Result<>> got = receive_some(most, events, timeout, accept)) return std::move(*got);
    if (Clock::now() >= limit) return Result<>(Outcome::timed_out);
  }
}

// Gives nothing if it has passed over so many frames that others should have the lock.
std::optional<Result<>> StreamCore::receive_some(std::size_t most, bool events, Timeout timeout,
                                                 const Accept& accept) {
  std::size_t count = 0;
  std::size_t passed = 0;
  const auto tired = [&] { return passed > limits::kSlots; };
  const auto attempt = [&] {
    if (!closed_) std::ranges::for_each(sequencers_.retired(), &Connection::go_on);
    for (; !closed_ && count < most && !put_back_.empty(); ++count, put_back_.pop_front())
      accept(std::move(put_back_.front()));
    for (TakeTime time; !closed_ && count < most && !tired();) {
      std::optional<Delivered> item =
          sequencers_.round_robin().next([&](Sequencer& one) { return next_of(one, time); });
      if (!item) break;
      last_run_loss_.clear();
      if (item->event && !events) {
        passed += item->event->missed.cause == Missed::Cause::other_source ? 1U : 0U;
        continue;
      }
      accept(std::move(*item));
      ++count;
    }
    return count > 0 || closed_ || tired() || (sequencers_.active().empty() && (complete() || at_rest()));
  };

  std::vector<std::shared_ptr<Connection>> spent;  // Destroyed after the lock is released.
  std::shared_ptr<Connection> driven;              // So is this.
  auto lock = inbox_.lock();
  // Spinning pays only where another process writes the frames, and only while they keep coming.
  const bool local =
      !sequencers_.active().empty() && sequencers_.active().front()->path().transport == Transport::local;
  const Duration spin_time = plan_.options.busy_poll ? Duration::max() : local && spins_ ? kSpin : Duration();
  std::function<void()> errand;
  if (plan_.options.busy_poll && !local && sequencers_.active().size() == 1 && description_ &&
      description_->frame_bytes <= kSmallFrame) {
    driven = sequencers_.active().front()->connection();
    if (driven) errand = [connection = driven.get()] { connection->drive(); };
  }
  const bool woken = inbox_.wait(lock, timeout, spin_time, attempt, errand,
                                 [&] { sequencers_.round_robin().for_each(std::mem_fn(&Sequencer::doze)); });
  spins_ = woken;
  if (woken && count == 0) inbox_.notify();  // Other threads' waits are over too.
  std::erase_if(sequencers_.retired(), [&](std::shared_ptr<Connection>& connection) {
    if (!connection->idle()) return false;
    spent.push_back(std::move(connection));
    return true;
  });
  if (count > 0) return Result<>(std::monostate());
  if (tired()) return std::nullopt;
  return woken ? give_end() : no_value(true);
}

Result<Description> StreamCore::description(Timeout timeout) {
  auto lock = inbox_.lock();
  const bool woken = inbox_.wait_aside(lock, timeout, [&] { return description_ || complete(); });
  if (description_) return Result(*description_);
  if (woken && refusal_ && !closed_) return Result<Description>(Outcome::failed, refusal_->what());
  const Result<> none = no_value(!woken);
  return none.retyped<Description>();
}

std::optional<Path> StreamCore::path() {
  const auto lock = inbox_.lock();
  const auto first = std::ranges::find_if(sequencers_.all(), &Sequencer::joined);
  return first != sequencers_.all().end() ? std::optional(first->path()) : std::nullopt;
}

SubscriberStats StreamCore::stats() {
  const auto lock = inbox_.lock();
  return sequencers_.stats();
}

std::vector<Account> StreamCore::accounts() {
  const auto lock = inbox_.lock();
  std::vector<Account> accounts;
  for (const Sequencer& sequencer : sequencers_.all()) accounts.push_back(sequencer.account());
  return accounts;
}

int StreamCore::fd() {
  const auto lock = inbox_.lock();
  inbox_.share();
  return inbox_.fd();
}

control::Counters StreamCore::counters() {
  const auto lock = inbox_.lock();
  control::Counters counters = sequencers_.counters();
  counters.delivery = plan_.options.delivery;
  return counters;
}

}  // namespace framecast::pipeline
