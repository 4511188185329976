#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace framecast::mcast {

/// The frames of one publisher that a required subscriber has taken and not released. It lasts through
/// changes of connection, since a frame from an earlier one may still be held.
class Unreleased {
 public:
  /// It allocates only if more than `slots` are held at once.
  explicit Unreleased(std::size_t slots) { frames_.reserve(2 * slots); }

  /// Ignores a frame that it has had before.
  void take(std::uint64_t sequence) {
    if (sequence < taken_below_) return;
    if (frames_.size() == frames_.capacity()) {
      std::erase_if(frames_, [](const Frame& frame) { return frame.released; });
      oldest_ = 0;
    }
    frames_.push_back({sequence, false});
    taken_below_ = sequence + 1;
  }

  void release(std::uint64_t sequence) {
    if (std::ranges::count(rejected_, sequence) > 0) return deferred_.push_back(sequence);
    const auto frame = std::ranges::lower_bound(frames_, sequence, {}, &Frame::sequence);
    if (frame != frames_.end() && frame->sequence == sequence) frame->released = true;
    while (!empty() && frames_[oldest_].released) ++oldest_;
  }

  void release_through(std::uint64_t sequence) {
    while (!empty() && (frames_[oldest_].sequence <= sequence || frames_[oldest_].released))
      frames_[oldest_++].released = true;
  }

  /// The program failed at this frame, and may be on its way out. Its release counts only after `go_on`.
  void reject(std::uint64_t sequence) { rejected_.push_back(sequence); }

  /// The program has asked for another frame. Returns whether it had rejected any.
  bool go_on() {
    if (rejected_.empty()) return false;
    rejected_.clear();
    for (const std::uint64_t sequence : std::exchange(deferred_, {})) release(sequence);
    return true;
  }

  [[nodiscard]] bool empty() const { return oldest_ == frames_.size(); }
  [[nodiscard]] bool only_newest() const { return oldest_ + 1 == frames_.size(); }
  /// Every frame that was taken before this sequence number has been released.
  [[nodiscard]] std::uint64_t released_below() const {
    return empty() ? taken_below_ : frames_[oldest_].sequence;
  }

 private:
  struct Frame {
    std::uint64_t sequence;
    bool released;
  };

  std::vector<Frame> frames_;  // In order.
  std::vector<std::uint64_t> rejected_;
  std::vector<std::uint64_t> deferred_;  // Those of them that have been released.
  std::size_t oldest_ = 0;
  std::uint64_t taken_below_ = 0;
};

}  // namespace framecast::mcast
