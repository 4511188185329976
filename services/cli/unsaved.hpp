#pragma once

#include <vector>

#include "engine/basics.hpp"
#include "framecast/framecast.hpp"

namespace framecast::cli {

/// Frames that are on their way to a file. They are released only once the kernel has them, so that a
/// required subscriber or a worker that dies has them sent again. Close the subscriber before destroying any.
class Unsaved {
 public:
  /// A publisher must not run out of slots because of them.
  void note(const Event& event) {
    if (event.kind == Event::Kind::joined) most_ = std::clamp<std::size_t>(event.slots / 4, 1, most_);
  }
  const Frame& add(Frame frame) { return frames_.emplace_back(std::move(frame)); }
  /// Whether it is time to save them.
  [[nodiscard]] bool full() const { return frames_.size() >= most_; }
  [[nodiscard]] const std::vector<Frame>& frames() const { return frames_; }

  /// Releases the oldest, as done.
  void saved(std::size_t count) {
    Frame::done(std::span(frames_).first(count), nullptr);
    frames_.erase(frames_.begin(), frames_.begin() + static_cast<std::ptrdiff_t>(count));
  }

 private:
  std::vector<Frame> frames_;
  std::size_t most_ = limits::kSlots;
};

}  // namespace framecast::cli
