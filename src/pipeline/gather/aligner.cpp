#include "pipeline/gather/aligner.hpp"

#include <numeric>

#include "engine/fail.hpp"

namespace framecast::pipeline {

Aligner::Aligner(Config config, Sink& sink)
    : config_(std::move(config)), sink_(sink), columns_(config_.sources.size()), step_(config_.step) {}

void Aligner::add(std::size_t number, const Arrival& frame) {
  Column& column = columns_[number];
  if (column.last_added && frame.index > *column.last_added) {
    const std::uint64_t rise = frame.index - *column.last_added;
    const bool spread = frame.missed < rise && rise % (frame.missed + 1) == 0;
    column.stride = std::gcd(column.stride, spread ? rise / (frame.missed + 1) : rise);
  }
  column.last_added = frame.index;
  column.waiting.push_back(frame);
  column.gone = false;
  column.urgent = frame.urgent;
}

bool Aligner::heard_all() const {
  return std::ranges::all_of(columns_, [](const Column& column) { return column.last_added || column.gone; });
}

// For when some column is ready. Returns true once all are that it waits for, or it waits no longer.
template <class Ready>
bool Aligner::await_columns(Ready ready) {
  const auto holds_up = [&](const Column& column) { return column.awaited() && !ready(column); };
  if (std::ranges::any_of(columns_, holds_up)) {
    due_ = std::min(due_, deadline_after(now_, config_.deadline));
    const bool urgent =
        std::ranges::any_of(columns_, [](const Column& one) { return one.urgent && !one.astray; });
    if (!drained_ || (now_ < due_ && !urgent)) return false;
    for (Column& column : columns_) column.laggard = column.laggard || holds_up(column);
  }
  due_ = kNever;
  return true;
}

// A run starts at the lowest index that a source has for it.
bool Aligner::start() {
  const auto ready = [](const Column& column) { return !column.waiting.empty(); };
  if (std::ranges::none_of(columns_, ready) || !await_columns(ready)) return false;
  for (const Column& column : columns_) {
    if (ready(column)) origin_ = std::min(origin_.value_or(UINT64_MAX), column.waiting.front().index);
  }
  return true;
}

// Not before a frame needs it, as the first row does not.
bool Aligner::learn_step() {
  const auto beyond = [&](const Column& column) {
    return !column.waiting.empty() && column.waiting.back().index > origin_;
  };
  if (step_ != 0 || std::ranges::none_of(columns_, beyond)) return false;
  const auto ready = [](const Column& column) { return column.stride != 0 || column.gone; };
  if (!await_columns(ready)) return false;
  for (const Column& column : columns_) step_ = std::gcd(step_, column.stride);
  if (step_ != 0) return true;
  for (const Column& column : columns_) {
    if (beyond(column)) step_ = std::gcd(step_, column.waiting.back().index - origin_.value_or(0));
  }
  return true;
}

void Aligner::take(Column& column) {
  column.waiting.pop_front();
  column.parked_at = kNever;
  column.urgent = column.urgent && !column.waiting.empty();
}

bool Aligner::run_goes_on() const {
  return now_ - placed_at_ < config_.deadline && std::ranges::any_of(columns_, &Column::awaited);
}

void Aligner::feed(std::size_t number) {
  Column& column = columns_[number];
  const std::uint64_t origin = origin_.value_or(0);
  for (; !column.waiting.empty(); take(column)) {
    const std::uint64_t index = column.waiting.front().index;
    if (index > origin && step_ == 0) {
      column.next_row = 1;
      return;
    }
    const std::uint64_t row = (index - origin) / step();
    const std::uint64_t block = row / config_.depth;
    const bool behind = index < origin || block < head_;
    const bool passed = behind || row < column.next_row;
    const bool went_back = index <= column.last_taken &&
                           (column.waiting.front().restarted || (behind && index != column.last_taken));
    if (passed ? column.astray || went_back : block - head_ >= kReach) {
      column.astray = true;
      column.parked_at = std::min(column.parked_at, now_);
      if (!column.laggard || !run_goes_on()) return;
      sink_.discard(number);
      continue;
    }
    if (index > origin && (index - origin) % step() != 0) {
      engine::fail(
          ErrorCode::failed,
          "source {} has the index {}, but the rows go from {} in steps of {}; give the gather its step",
          config_.sources[number], index, origin, step());
    }
    if (passed) {
      // One that is less than a deadline behind can keep up, if it is waited for.
      const bool near =
          index >= origin &&
          (!behind || (head_ - block <= kReach && now_ - closed_at_[block % kReach] < config_.deadline));
      column.laggard = column.laggard && !near;
      column.last_taken = std::max(column.last_taken.value_or(0), index);
      sink_.discard(number);
      continue;
    }
    column.astray = column.laggard = false;
    column.parked_at = kNever;
    column.next_row = row;
    for (; open_ <= block - head_; ++open_) {
      if (!sink_.open()) return;
    }
    sink_.place(number, block - head_, row % config_.depth);
    column.last_taken = index;
    column.next_row = row + 1;
    rows_ = std::max(rows_, row + 1);
    placed_at_ = now_;
  }
}

bool Aligner::close_head() {
  const auto past = [end = (head_ + 1) * config_.depth](const Column& column) {
    return column.next_row >= end;
  };
  if (open_ == 0 || std::ranges::none_of(columns_, past) || !await_columns(past)) return false;
  sink_.close(origin_.value_or(0) + head_ * config_.depth * step(), step(), config_.depth);
  closed_at_[head_++ % kReach] = now_;
  --open_;
  return true;
}

void Aligner::close_open_blocks() {
  for (; open_ > 0 && head_ * config_.depth < rows_; --open_, ++head_) {
    sink_.close(origin_.value_or(0) + head_ * config_.depth * step(), step(),
                std::min<std::uint64_t>(rows_ - head_ * config_.depth, config_.depth));
  }
}

// Sources that are astray start a new run if no other goes on with the old one. Returns whether anything
// changed.
bool Aligner::settle_strays() {
  const auto parked = [](const Column& column) { return column.astray && !column.waiting.empty(); };
  const auto stray = std::ranges::find_if(columns_, parked);
  if (stray == columns_.end()) return false;
  const bool overdue = drained_ && (stray->urgent || now_ - stray->parked_at >= config_.deadline);
  const bool others_wait =
      std::ranges::any_of(columns_, [](const Column& one) { return !one.astray && !one.waiting.empty(); });
  const bool others_go_on = overdue ? run_goes_on() : std::ranges::any_of(columns_, &Column::awaited);
  if (others_wait || others_go_on) return overdue && !std::exchange(stray->laggard, true);
  close_open_blocks();
  for (Column& column : columns_) {
    column.laggard = column.laggard && column.waiting.empty();
    column.last_taken.reset();
    column.next_row = 0;
    column.astray = false;
    column.parked_at = kNever;
  }
  origin_.reset();
  head_ = rows_ = 0;
  due_ = kNever;
  return true;
}

Time Aligner::advance(Time now, bool drained) {
  now_ = now;
  drained_ = drained;
  for (bool moved = true; moved && (origin_ || start());) {
    for (std::size_t number = 0; number < columns_.size(); ++number) feed(number);
    moved = false;
    while (close_head()) moved = true;
    moved = moved || learn_step() || settle_strays();
  }
  Time next = due_;
  for (const Column& column : columns_) {
    const Time limit = deadline_after(column.parked_at, config_.deadline);
    if (!column.waiting.empty() && limit > now) next = std::min(next, limit);
  }
  return next;
}

void Aligner::abandon() {
  for (std::size_t number = 0; number < columns_.size(); ++number) {
    for (; !columns_[number].waiting.empty(); take(columns_[number])) sink_.discard(number);
  }
  close_open_blocks();
}

bool Aligner::finish(Time now) {
  for (Column& column : columns_) column.gone = true;
  advance(now, true);
  if (std::ranges::any_of(columns_, [](const Column& column) { return !column.waiting.empty(); }))
    return false;
  close_open_blocks();
  return true;
}

}  // namespace framecast::pipeline
