#pragma once

#include <atomic>
#include <deque>

#include "mcast/local/sender.hpp"

namespace framecast::pipeline {

/// Slots that the user has given back, and the stream events between them, in order. Each waits here until
/// its CUDA stream has finished with it, and then goes to the dispatcher.
class PendingQueue : Immovable {
 public:
  struct Entry {
    mcast::OutFrame frame;
    bool published;  ///< Otherwise the user dropped the slot.
    bool fenced;     ///< The rest of a batch follows its first slot's fence.
  };

  PendingQueue(engine::Device& device, std::uint32_t slots)
      : device_(device), fences_(device.fences(slots)), entries_(slots) {}

  // These two need no lock.

  /// Puts the slot's fence on `stream`. Returns false if there is no work to wait for.
  bool fence(mcast::SlotId slot, CudaStream stream);
  bool passed(mcast::SlotId slot) { return fences_->passed(slot); }

  // The rest need the publisher's lock.

  void push(const Entry& entry) { entries_.push(entry); }
  /// Returns false, and does nothing, at the limit of stream events.
  bool push(mcast::EventLog::Content stream_event);
  void drop_stream_events() { stream_events_.clear(); }
  /// Saves `dispatch` a look at the first slot's fence.
  void mark_first_passed() { entries_.front().fenced = false; }
  /// Passes on all that is ready. Returns whether any slot was.
  bool dispatch(mcast::Dispatcher& dispatcher, mcast::local::LocalSender* local, Time now);

  [[nodiscard]] bool has_slots() const { return !entries_.empty(); }
  [[nodiscard]] bool has_stream_events() const { return !stream_events_.empty(); }
  /// The first slot, if its fence has not been seen to pass.
  [[nodiscard]] std::optional<mcast::SlotId> first_fence() const {
    return has_slots() && entries_[0].fenced ? std::optional(entries_[0].frame.slot) : std::nullopt;
  }
  /// Whether the last `dispatch` stopped at a fence or at a copy.
  [[nodiscard]] bool awaits_gpu() const { return awaits_gpu_; }
  /// How many slots have ever come in, and gone out.
  [[nodiscard]] std::uint64_t pushed() const { return dispatched_ + entries_.size(); }
  [[nodiscard]] std::uint64_t dispatched() const { return dispatched_; }

 private:
  struct PendingEvent {
    mcast::EventLog::Shared content;
    std::uint64_t after;  ///< So many slots had been pushed.
  };

  engine::Device& device_;
  std::unique_ptr<engine::Fences> fences_;    // By slot.
  alignas(64) std::atomic<int> unasked_ = 0;  // Fences to come with no asking whether their stream is idle.
  engine::Fifo<Entry> entries_;
  std::deque<PendingEvent> stream_events_;
  std::size_t stream_event_bytes_ = 0;
  std::uint64_t dispatched_ = 0;
  bool awaits_gpu_ = false;
};

}  // namespace framecast::pipeline
