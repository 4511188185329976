#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace framecast::files {

/// Which of a frame's bytes have come.
class Coverage {
 public:
  struct Range {
    std::size_t begin;
    std::size_t end;

    bool operator==(const Range&) const = default;
  };

  /// Keeps the cost of `add` small, whatever a sender does.
  static constexpr std::size_t kMaxRanges = 4096;

  /// Returns false, and adds nothing, if it has any of those bytes or is in too many ranges.
  bool add(Range range) {
    if (range.begin == range.end) return true;
    const auto after = std::ranges::upper_bound(ranges_, range.begin, {}, &Range::end);
    if (after != ranges_.end() && after->begin < range.end) return false;
    const bool joins_before = after != ranges_.begin() && std::prev(after)->end == range.begin;
    const bool joins_after = after != ranges_.end() && after->begin == range.end;
    if (joins_before) {
      std::prev(after)->end = joins_after ? after->end : range.end;
      if (joins_after) ranges_.erase(after);
    } else if (joins_after) {
      after->begin = range.begin;
    } else {
      if (ranges_.size() == kMaxRanges) return false;
      ranges_.insert(after, range);
    }
    bytes_ += range.end - range.begin;
    return true;
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  /// What a frame of this size lacks, in order.
  [[nodiscard]] std::vector<Range> gaps(std::size_t frame_bytes) const {
    std::vector<Range> found;
    std::size_t from = 0;
    for (const Range& range : ranges_) {
      if (from < range.begin) found.push_back({from, range.begin});
      from = range.end;
    }
    if (from < frame_bytes) found.push_back({from, frame_bytes});
    return found;
  }

 private:
  std::vector<Range> ranges_;  // In order, and none adjoins another.
  std::size_t bytes_ = 0;
};

}  // namespace framecast::files
