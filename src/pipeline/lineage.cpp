#include "pipeline/lineage.hpp"

#include <deque>
#include <map>
#include <mutex>

#include "engine/fork.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::pipeline {
namespace {

struct Lineage {
  std::atomic<bool> used = false;
  std::atomic<Time> last_void_until{};  // No hold has a later time.

  std::mutex mutex;
  std::vector<std::shared_ptr<EarlyInput>> inputs;
  std::deque<std::shared_ptr<EarlyInput::Hold>> voids;
  std::size_t times_to_come = 0;
  Time last_time{};
  std::map<std::uint64_t, std::vector<std::uint64_t>> made_by;  // Of each publisher's newest void frame.

  void note(Time time) {
    if (time == kNever) ++times_to_come;
    if (time != kNever) last_time = std::max(last_time, time);
    last_void_until = times_to_come > 0 ? kNever : last_time;
  }
};

Lineage& lineage() {
  return engine::of_process<Lineage>();
}

}  // namespace

std::shared_ptr<EarlyInput> EarlyInput::make() {
  Lineage& all = lineage();
  const std::lock_guard lock(all.mutex);
  all.used = true;
  std::erase_if(all.inputs, [](const std::shared_ptr<EarlyInput>& input) { return input.use_count() == 1; });
  return all.inputs.emplace_back(std::make_shared<EarlyInput>());
}

void EarlyInput::on_taken(Time now) {
  taken_at_.store(now, std::memory_order_relaxed);
  taken_by_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  ++taken_;
}

std::shared_ptr<EarlyInput::Hold> EarlyInput::on_void(std::uint64_t publisher, Time from, Time until,
                                                      Time left_behind) const {
  Lineage& all = lineage();
  const std::lock_guard lock(all.mutex);
  const auto own = all.made_by.find(publisher);
  if (all.voids.size() == 2 * limits::kSlots) all.voids.pop_front();
  all.voids.push_back(
      std::make_shared<Hold>(Hold{this, from, until, left_behind,
                                  own != all.made_by.end() ? own->second : std::vector<std::uint64_t>()}));
  all.note(until);
  all.note(left_behind);
  return all.voids.back();
}

void EarlyInput::on_reached(Time& time, Time now) {
  Lineage& all = lineage();
  const std::lock_guard lock(all.mutex);
  --all.times_to_come;
  all.note(time = now);
}

bool Origin::matters() {
  return lineage().used.load(std::memory_order_relaxed);
}

void Origin::clear() {
  inputs_.clear();
  until_ = {};
  failure_ = nullptr;
}

void Origin::assign_all_since(Time since) {
  inputs_.clear();
  since_ = since;
  until_ = Clock::now();
  all_ = true;
  const std::lock_guard lock(lineage().mutex);
  for (const std::shared_ptr<EarlyInput>& input : lineage().inputs) {
    if (const std::uint64_t taken = input->taken_; input->judged_ < taken)
      inputs_.push_back({input, taken, until_});
  }
}

void Origin::assign_from(const EarlyInput* input, std::uint64_t number, Time taken_at) {
  inputs_.clear();
  since_ = taken_at;
  until_ = Clock::now();
  all_ = false;
  const std::lock_guard lock(lineage().mutex);
  for (const std::shared_ptr<EarlyInput>& other : lineage().inputs) {
    const Time last = other->taken_at_.load(std::memory_order_relaxed);
    if (other.get() == input) {
      inputs_.push_back({other, number, taken_at});
    } else if (last >= taken_at &&
               other->taken_by_.load(std::memory_order_relaxed) == std::this_thread::get_id()) {
      inputs_.push_back({other, other->taken_, until_});
    }
  }
}

// Without the test of `made_by`, a chain in one process would void its own frames for ever.
bool Origin::includes(const EarlyInput::Hold& hold, std::uint64_t publisher) const {
  if (all_) {
    if (hold.from > until_ || std::ranges::count(hold.made_by, publisher) > 0) return false;
    return hold.until >= since_ ||
           (hold.left_behind >= until_ && std::ranges::count(hold.went_into, publisher) > 0);
  }
  return hold.from >= since_ && std::ranges::any_of(inputs_, [&](const Input& one) {
           return one.input.get() == hold.input && hold.from <= one.until;
         });
}

Origin::State Origin::state(std::uint64_t publisher) {
  if (failure_ != nullptr && *failure_ != 0) return State::broken;
  if (until_ == Time()) return State::whole;
  if (std::ranges::any_of(inputs_, [](const Input& one) { return one.input->judged_ < one.taken; }))
    return State::unknown;
  Lineage& all = lineage();
  if (const Time last = all.last_void_until; last == Time() || last < since_) return State::whole;
  const std::lock_guard lock(all.mutex);
  const EarlyInput::Hold* first = nullptr;
  for (const std::shared_ptr<EarlyInput::Hold>& hold : all.voids) {
    if (!includes(*hold, publisher)) continue;
    if (first == nullptr) first = hold.get();
    if (std::ranges::count(hold->went_into, publisher) == 0) hold->went_into.push_back(publisher);
  }
  if (first == nullptr) return State::whole;
  std::vector<std::uint64_t>& made_by = all.made_by[publisher] = first->made_by;
  if (std::ranges::count(made_by, publisher) == 0) made_by.push_back(publisher);
  return State::broken;
}

}  // namespace framecast::pipeline
