#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "framecast/subscriber.hpp"

namespace framecast::pipeline {

/// Each worker passes on each of the source's markers. This gives one of the copies, in its place among the
/// results.
class MarkerMerger {
 public:
  /// One that joins late is told of the run that is open.
  void join(std::uint64_t worker) {
    std::size_t place = given_;
    for (std::size_t before = given_; before-- > 0;) {
      if (markers_[before].event.marker.kind == Marker::Kind::remark) continue;
      if (markers_[before].event.marker.kind == Marker::Kind::run_start) place = before;
      break;
    }
    next_of_[worker] = forgotten_ + place;
  }
  void leave(std::uint64_t worker) { next_of_.erase(worker); }

  /// `highest` is the highest index that its worker has given before it.
  void add(Event event, std::optional<std::uint64_t> highest) {
    const std::uint64_t worker = event.epoch;
    std::size_t place = std::max(next_of_[worker], forgotten_) - forgotten_;
    while (place < markers_.size() && markers_[place].event.marker != event.marker) ++place;
    if (place == markers_.size()) markers_.push_back({std::move(event)});
    markers_[place].workers.insert(worker);
    markers_[place].after = std::max(markers_[place].after, highest);
    next_of_[worker] = forgotten_ + place + 1;
  }

  /// One that comes before this worker's result.
  std::optional<Event> before(std::uint64_t worker, std::uint64_t index) {
    const auto passed = [&](const Entry& one) { return one.after < index && one.workers.contains(worker); };
    return std::any_of(markers_.begin() + static_cast<std::ptrdiff_t>(given_), markers_.end(), passed)
               ? take()
               : std::nullopt;
  }

  /// One that need not wait for a later result, as every worker has reached it.
  std::optional<Event> due(std::optional<std::uint64_t> lowest_waiting) {
    if (given_ == markers_.size()) return std::nullopt;
    const auto reached = [&](const auto& one) { return one.second > forgotten_ + given_; };
    const bool ready = (!lowest_waiting || lowest_waiting > markers_[given_].after) &&
                       std::ranges::all_of(next_of_, reached);
    return ready || markers_.size() - given_ > kKept ? take() : std::nullopt;
  }

 private:
  static constexpr std::size_t kKept = 256;

  struct Entry {
    Event event;
    std::set<std::uint64_t> workers{};  // That have passed it on.
    std::optional<std::uint64_t> after{};
  };

  std::optional<Event> take() {
    if (given_ == kKept) {
      markers_.pop_front();
      --given_;
      ++forgotten_;
    }
    return markers_[given_++].event;
  }

  std::deque<Entry> markers_;
  std::size_t given_ = 0;  // The first so many.
  std::size_t forgotten_ = 0;
  std::map<std::uint64_t, std::size_t> next_of_;  // By worker: the marker that it has yet to reach, of all.
};

}  // namespace framecast::pipeline
