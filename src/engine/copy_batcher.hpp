#pragma once

#include <utility>
#include <vector>

#include "engine/device.hpp"
#include "engine/streaming.hpp"

namespace framecast::engine {

/// Gathers small copies into batches for a copy queue, joining those that adjoin at both ends.
class CopyBatcher {
 public:
  /// Names everything that was added before it was taken.
  using Ticket = std::uint64_t;

  CopyBatcher(std::unique_ptr<CopyQueue> queue, std::size_t max_moves) : queue_(std::move(queue)) {
    moves_.reserve(max_moves);
  }

  void add(const Move& move) {
    if (move.bytes == 0) return;
    ++gathered_;
    if (!moves_.empty()) {
      Move& last = moves_.back();
      if (last.to + last.bytes == move.to && last.from + last.bytes == move.from) {
        last.bytes += move.bytes;
        return;
      }
    }
    moves_.push_back(move);
  }

  /// How many copies have been added and not yet started.
  [[nodiscard]] std::size_t gathered() const { return gathered_; }
  [[nodiscard]] Ticket ticket() const { return submitted_ + (moves_.empty() ? 0 : 1); }

  /// Starts the gathered copies: now, or from a later `poll` if the queue is full.
  void flush() {
    flush_due_ = !moves_.empty();
    if (!flush_due_ || submitted_ - finished_ >= CopyQueue::kDepth) return;
    order_streamed_bytes();
    queue_->submit(moves_);
    moves_.clear();
    gathered_ = 0;
    ++submitted_;
    flush_due_ = false;
  }

  /// Brings `reached` up to date. Returns whether any batch finished.
  bool poll() {
    if (!busy()) return false;
    const Ticket before = std::exchange(finished_, queue_->finished());
    if (flush_due_) flush();
    return finished_ != before;
  }

  [[nodiscard]] bool reached(Ticket ticket) const { return ticket <= finished_; }
  [[nodiscard]] bool busy() const { return finished_ < submitted_; }

 private:
  std::unique_ptr<CopyQueue> queue_;
  std::vector<Move> moves_;
  std::size_t gathered_ = 0;
  Ticket submitted_ = 0;
  Ticket finished_ = 0;
  bool flush_due_ = false;
};

}  // namespace framecast::engine
