#include "pipeline/order/reorderer.hpp"

#include <algorithm>
#include <numeric>

#include "framecast/core/limits.hpp"

namespace framecast::pipeline {
namespace {

// A frame that is handed out again waits behind a worker's other frames, once for each attempt.
constexpr std::size_t kLongestLead = 64;
// After so many results, no index is expected between two steps.
constexpr std::uint64_t kResultsToLearnStep = 256;
// Among fewer, what looks like a step may be a gap.
constexpr std::uint64_t kResultsToShowStep = 8;
// A repeat outweighs so many other results, and so many in a row are no accident.
constexpr std::uint64_t kRepeatWeight = 4;
constexpr std::uint64_t kMostRepeats = 32;
// The bounds of the time between two looks at a gap.
constexpr Duration kShortestLook = std::chrono::milliseconds(1);
constexpr Duration kLongestLook = std::chrono::milliseconds(250);

}  // namespace

bool Reorderer::Worker::has_led() const {
  return further >= std::min(kLongestLead, spare / 4);
}

void Reorderer::join(WorkerId id, std::size_t spare) {
  workers_.emplace(id, Worker{spare});
  ++joined_;
  round_.reset();
}

// Its frames may go to a worker that has yet to open its publisher.
void Reorderer::leave(WorkerId id, bool died) {
  expects_gaps_ = expects_gaps_ || died;
  rounds_from_ = waited_ + std::min(config_.patience, Duration::max() - waited_);
  workers_.erase(id);
  round_.reset();
}

Reorderer::Fate Reorderer::add(WorkerId id, std::uint64_t index) {
  Worker& worker = workers_.at(id);
  worker.highest = std::max(worker.highest.value_or(0), index);
  ++worker.further;
  const std::uint64_t other = any_.value_or(index);
  any_ = other;
  const std::uint64_t distance = std::max(index, other) - std::min(index, other);
  const bool between_steps = distance % step() != 0;
  if (last_ && index <= *last_) {
    const auto has_it = [&](const auto& gap) { return gap.first <= index && index <= gap.second; };
    if (!between_steps && index >= first_ && index > forgotten_ && std::ranges::none_of(gaps_, has_it)) {
      suspicion_ += kRepeatWeight;
      return Fate::repeated;
    }
    unexplained_ -= unexplained_ > 0 ? 1 : 0;
    step_ = std::gcd(step_, distance);
    return Fate::late;
  }
  if (!waiting_.empty() && follows(index)) filled_at_ = waited_;
  if (!waiting_.emplace(index, waited_).second) {
    suspicion_ += kRepeatWeight;
    return Fate::repeated;
  }
  suspicion_ -= suspicion_ > 0 ? 1 : 0;
  step_ = std::gcd(step_, distance);
  ++results_;
  return Fate::waits;
}

bool Reorderer::restarted() const {
  return suspicion_ > kRepeatWeight * kMostRepeats;
}

void Reorderer::note_loss(const Missed& loss) {
  expects_gaps_ = true;
  losses_count_ += loss.count;
  if (!losses_.empty() && (losses_.back().cause == loss.cause || losses_.size() == limits::kMissedRanges)) {
    losses_.back().count += loss.count;
  } else {
    losses_.push_back(loss);
  }
}

std::uint64_t Reorderer::step() const {
  return step_ == 0 || (expects_gaps_ && results_ < kResultsToShowStep) ? 1 : step_;
}

bool Reorderer::follows(std::uint64_t index) const {
  if (!last_) return index == 0;
  return index - *last_ == (results_ >= kResultsToLearnStep ? step() : 1);
}

void Reorderer::tend_round() {
  if (round_ && std::ranges::all_of(workers_, [](const auto& one) { return one.second.has_led(); }))
    final_ = std::max(final_, std::exchange(round_, std::nullopt));
  if (round_ >= waiting_.begin()->first || workers_.empty() || joined_ < config_.workers) return;
  round_ = std::ranges::min_element(workers_, {}, [](const auto& one) {
             return one.second.highest;
           })->second.highest;
  if (round_ < waiting_.begin()->first || round_ <= final_) round_.reset();
  for (auto& [id, worker] : workers_) worker.further = 0;
}

bool Reorderer::out_of_patience(Time now, bool drained) {
  if (!drained) return false;
  if (blocked_at_ != kNever) waited_ += std::min(now - blocked_at_, 4 * kLongestLook);
  blocked_at_ = now;
  return waited_ - std::max(waiting_.begin()->second, filled_at_) >= config_.patience;
}

// It takes only as many as have one cause.
Missed Reorderer::give_up(std::uint64_t first, std::uint64_t count) {
  Missed missed{first, count, Missed::Cause::source};
  if (losses_.empty()) {
    unexplained_ += count;
  } else {
    missed = {first, std::min(count, losses_.front().count), losses_.front().cause};
    losses_count_ -= missed.count;
    losses_.front().count -= missed.count;
    if (losses_.front().count == 0) losses_.pop_front();
  }
  last_ = first + (missed.count - 1) * step();
  if (gaps_.size() == limits::kMissedRanges) {
    forgotten_ = gaps_.front().second;
    gaps_.pop_front();
  }
  gaps_.emplace_back(first, first + (missed.count - 1) * step());
  return missed;
}

std::optional<Reorderer::Turn> Reorderer::next(Time now, bool drained) {
  if (waiting_.empty()) {
    blocked_at_ = kNever;
    if (!finished_ || losses_.empty()) return std::nullopt;
    return give_up(last_ ? *last_ + step() : 0, losses_count_);
  }
  const std::uint64_t index = waiting_.begin()->first;
  if (!finished_ && !follows(index) && final_ < index) {
    if (drained && waited_ >= rounds_from_) tend_round();
    if (final_ < index && !out_of_patience(now, drained)) return std::nullopt;
    final_ = std::max(final_.value_or(0), index);
  }
  blocked_at_ = kNever;
  const std::uint64_t absent =
      last_ ? (index - *last_ - 1) / step() : std::min(losses_count_, index / step());
  if (absent > 0) return give_up(index - absent * step(), absent);
  waiting_.erase(waiting_.begin());
  first_ = first_.value_or(index);
  last_ = index;
  return index;
}

// Outside a round, the pauses double up to the one at which the spare slots outlast the patience.
bool Reorderer::should_set_aside(WorkerId id, std::size_t aside) {
  const auto found = workers_.find(id);
  if (found == workers_.end() || aside >= found->second.spare) return false;
  Worker& worker = found->second;
  if (round_ && !worker.has_led() && worker.further + aside < worker.spare) return true;
  if (waited_ < worker.aside_at) return false;
  const Duration longest = config_.patience / static_cast<Duration::rep>(worker.spare / 4);
  worker.aside_at = waited_ + std::min(longest, kShortestLook * (1U << std::min<std::size_t>(aside, 16)));
  return true;
}

std::optional<Duration> Reorderer::pause() const {
  if (waiting_.empty()) return std::nullopt;
  Duration soonest = config_.patience - (waited_ - std::max(waiting_.begin()->second, filled_at_));
  for (const auto& [id, worker] : workers_) {
    if (worker.aside_at > waited_) soonest = std::min(soonest, worker.aside_at - waited_);
  }
  return std::clamp(soonest, kShortestLook, kLongestLook);
}

std::optional<std::uint64_t> Reorderer::highest(WorkerId id) const {
  const auto found = workers_.find(id);
  return found != workers_.end() ? found->second.highest : std::nullopt;
}

std::optional<std::uint64_t> Reorderer::lowest_waiting() const {
  return waiting_.empty() ? std::nullopt : std::optional(waiting_.begin()->first);
}

}  // namespace framecast::pipeline
