#include "pipeline/synchronize/matcher.hpp"

namespace framecast::pipeline {
namespace {

// Below zero if `to` is earlier. It saturates, as a publisher may give any time.
Duration between(Matcher::Stamp from, Matcher::Stamp to) {
  std::int64_t nanoseconds = 0;
  if (!__builtin_sub_overflow(to.count(), from.count(), &nanoseconds))
    return std::max(Duration(nanoseconds), -Duration::max());
  return to > from ? Duration::max() : -Duration::max();
}

}  // namespace

void Matcher::Input::pop() {
  if (waiting.size() > 1 && waiting[1] < waiting[0]) {
    went_back = true;
    --restarts;
  }
  waiting.pop_front();
}

void Matcher::add(std::size_t input, Stamp time, std::size_t room, bool hurried) {
  Input& one = inputs_[input];
  if (one.last && time < *one.last) {
    one.went_back = one.went_back || one.waiting.empty();
    one.restarts += one.waiting.empty() ? 0U : 1U;
  } else if (one.last) {
    const Duration gap = between(*one.last, time);
    one.shortest_gap = std::min(one.shortest_gap.value_or(gap), gap - gap / 8);
  }
  one.waiting.push_back(time);
  one.last = time;
  one.room = std::max<std::size_t>(room, 1);
  one.hurried = hurried;
  one.awaited_since = kNever;
}

bool Matcher::wants(std::size_t input) const {
  return !closed_ && !inputs_[input].over &&
         inputs_[input].waiting.size() < std::max<std::size_t>(inputs_[input].room, 2);
}

Matcher::Decision Matcher::drop(std::size_t input) {
  inputs_[input].pop();
  return {Decision::Kind::drop, input};
}

// No tuple can follow. Streams that end soon after are still counted to their ends.
Matcher::Decision Matcher::wind_up(Time now) {
  end_by_ = std::min(end_by_, deadline_after(now, patience_));
  closed_ = now >= end_by_ || std::ranges::all_of(inputs_, &Input::over);
  for (std::size_t input = 0; input < inputs_.size(); ++input) {
    if (!inputs_[input].waiting.empty()) return drop(input);
  }
  if (closed_) return {Decision::Kind::end};
  return {Decision::Kind::wait, 0, end_by_};
}

// Some inputs have no frame. One that is out of room may be what keeps theirs back, as in a replay.
Matcher::Decision Matcher::relieve(Time now) {
  Time until = kNever;
  for (std::size_t input = 0; input < inputs_.size(); ++input) {
    const Input& full = inputs_[input];
    if (full.waiting.size() < full.room) continue;
    for (Input& silent : inputs_) {
      if (!silent.waiting.empty()) continue;
      silent.awaited_since = std::min(silent.awaited_since, now);
      const bool hopeless = silent.last && silent.shortest_gap && *silent.shortest_gap > within_ &&
                            between(*silent.last, full.waiting.front()) < *silent.shortest_gap - within_;
      const Time limit =
          deadline_after(silent.awaited_since, hopeless ? std::min(kBrief, patience_) : patience_);
      if (full.hurried || now >= limit) return drop(input);
      until = std::min(until, limit);
    }
  }
  return {Decision::Kind::wait, 0, until};
}

// The oldest frames match, but an input's next may be nearer to the newest of them.
Matcher::Decision Matcher::refine(Stamp newest, Time now) {
  bool may_improve = false;
  for (std::size_t input = 0; input < inputs_.size(); ++input) {
    const Input& one = inputs_[input];
    const Duration off = between(one.waiting.front(), newest);
    if (one.waiting.size() == 1) {
      may_improve = may_improve || (!one.over && one.shortest_gap.value_or(Duration()) / 2 < off);
      continue;
    }
    const Stamp next = one.waiting[1];
    const auto too_old = [&](const Input& other) {
      return &other != &one && between(other.waiting.front(), next) > within_;
    };
    if (std::chrono::abs(between(newest, next)) < off && std::ranges::none_of(inputs_, too_old))
      return drop(input);
  }
  match_by_ = std::min(match_by_, now + kBrief);
  if (may_improve && now < match_by_) return {Decision::Kind::wait, 0, match_by_};
  for (Input& one : inputs_) {
    one.went_back = false;
    one.pop();
  }
  match_by_ = kNever;
  last_miss_.reset();
  return {Decision::Kind::match};
}

Matcher::Decision Matcher::decide(Time now) {
  const auto empty = [](const Input& one) { return one.waiting.empty(); };
  if (std::ranges::any_of(inputs_, [&](const Input& one) { return one.over && empty(one); }))
    return wind_up(now);
  if (std::ranges::any_of(inputs_, empty)) return relieve(now);
  const auto [oldest, newest] =
      std::ranges::minmax_element(inputs_, {}, [](const Input& one) { return one.waiting.front(); });
  const Duration spread = between(oldest->waiting.front(), newest->waiting.front());
  if (spread <= within_) return refine(newest->waiting.front(), now);
  last_miss_ = spread;
  // Where both have started again, it is the newest that is left over from before.
  const bool left_over = oldest->went_back && newest->restarts > 0;
  return drop(static_cast<std::size_t>((left_over ? newest : oldest) - inputs_.begin()));
}

}  // namespace framecast::pipeline
