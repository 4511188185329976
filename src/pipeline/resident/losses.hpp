#pragma once

#include <deque>

#include "pipeline/publish/core.hpp"

namespace framecast::pipeline {

/// The frames that a resident kernel's input has lost, and that its output has yet to declare.
class Losses {
 public:
  /// A kernel that seldom publishes keeps so many runs at most. Further ones join the last.
  static constexpr std::size_t kMaxRuns = 1024;

  /// Since the kernel began.
  [[nodiscard]] std::uint64_t total() const { return total_; }

  void add(std::uint64_t count, std::uint64_t source, Missed::Cause cause) {
    total_ += count;
    const bool alike = !runs_.empty() && runs_.back().source == source && runs_.back().cause == cause;
    if (!alike && runs_.size() < kMaxRuns) runs_.push_back({0, source, cause});
    runs_.back().count += count;
  }

  /// Declares the oldest, up to `count`.
  void pass_on(PublisherCore& output, std::uint64_t count) {
    while (count > 0 && !runs_.empty()) {
      Run& run = runs_.front();
      const std::uint64_t part = std::min(count, run.count);
      output.declare_dropped(part, run.source, run.cause);
      count -= part;
      run.count -= part;
      if (run.count == 0) runs_.pop_front();
    }
  }

 private:
  struct Run {
    std::uint64_t count;
    std::uint64_t source;
    Missed::Cause cause;
  };

  std::deque<Run> runs_;
  std::uint64_t total_ = 0;
};

}  // namespace framecast::pipeline
