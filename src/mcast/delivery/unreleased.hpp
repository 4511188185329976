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
    frames_.push_back({sequence, false, false});
    taken_below_ = sequence + 1;
  }

  void release(std::uint64_t sequence) {
    Frame* frame = find(sequence);
    if (frame == nullptr) return;
    if (frame->doubted) return deferred_.push_back(sequence);
    frame->released = true;
    while (!empty() && frames_[oldest_].released) ++oldest_;
  }

  void release_through(std::uint64_t sequence) {
    while (!empty() && (frames_[oldest_].sequence <= sequence || frames_[oldest_].released))
      frames_[oldest_++].released = true;
  }

  /// The program may have failed at this frame, and be on its way out. Its release counts only after `go_on`.
  void doubt(std::uint64_t sequence) {
    Frame* frame = find(sequence);
    if (frame != nullptr && !std::exchange(frame->doubted, true)) doubted_.push_back(sequence);
  }

  /// The same for a frame at which it is known to have failed.
  void reject(std::uint64_t sequence) {
    doubt(sequence);
    rejected_ = !doubted_.empty();
  }

  /// The program has asked for another frame. Returns whether any was in doubt.
  bool go_on() {
    if (doubted_.empty()) return false;
    for (const std::uint64_t sequence : doubted_) {
      if (Frame* frame = find(sequence)) frame->doubted = false;
    }
    for (const std::uint64_t sequence : deferred_) release(sequence);
    doubted_.clear();
    deferred_.clear();
    rejected_ = false;
    return true;
  }

  /// Gives it the benefit of the doubt, unless it has rejected a frame.
  void trust() {
    if (!rejected_) go_on();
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
    bool doubted;
  };

  Frame* find(std::uint64_t sequence) {
    const auto frame = std::ranges::lower_bound(frames_, sequence, {}, &Frame::sequence);
    return frame != frames_.end() && frame->sequence == sequence ? &*frame : nullptr;
  }

  std::vector<Frame> frames_;  // In order.
  std::vector<std::uint64_t> doubted_;
  std::vector<std::uint64_t> deferred_;  // Those of them that have been released.
  bool rejected_ = false;                // It is known to have failed at one of them.
  std::size_t oldest_ = 0;
  std::uint64_t taken_below_ = 0;
};

}  // namespace framecast::mcast
