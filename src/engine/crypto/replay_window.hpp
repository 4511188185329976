#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace framecast::engine {

/// Which of the latest counters have been seen. One that is further behind counts as seen.
class ReplayWindow {
 public:
  /// It remembers at least so many.
  static constexpr std::uint64_t kSpan = 4096;

  /// Those below `first` count as seen.
  explicit ReplayWindow(std::uint64_t first) : first_(first), highest_(first) {}

  [[nodiscard]] bool fresh(std::uint64_t counter) const {
    if (counter > highest_) return true;
    return counter >= first_ && highest_ - counter < kSpan &&
           (words_[counter / 64 % kWords] & bit(counter)) == 0;
  }

  /// For one that is fresh.
  void mark(std::uint64_t counter) {
    if (counter > highest_) {
      const std::uint64_t passed = std::min(counter / 64 - highest_ / 64, kWords);
      for (std::uint64_t back = 0; back < passed; ++back) words_[(counter / 64 - back) % kWords] = 0;
      highest_ = counter;
    }
    words_[counter / 64 % kWords] |= bit(counter);
  }

 private:
  static constexpr std::uint64_t kWords = kSpan / 64 + 1;
  static constexpr std::uint64_t bit(std::uint64_t counter) { return std::uint64_t{1} << (counter % 64); }

  std::uint64_t first_;
  std::uint64_t highest_;
  std::array<std::uint64_t, kWords> words_{};
};

}  // namespace framecast::engine
