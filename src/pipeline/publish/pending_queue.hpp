#pragma once

#include <atomic>
#include <deque>

#include "mcast/local/sender.hpp"
#include "pipeline/lineage.hpp"

namespace framecast::pipeline {

/// Slots that the user has given back, and the stream events between them, in order. Each waits here until
/// its CUDA stream has finished with it and its origin is known, and then goes to the dispatcher.
class PendingQueue : Immovable {
 public:
  struct Entry : mcast::local::LocalSender::Upcoming {
    bool fenced;  ///< The rest of a batch follows its first slot's fence.
  };

  PendingQueue(engine::Device& device, std::uint32_t slots, std::uint64_t epoch)
      : device_(device), epoch_(epoch), fences_(device.fences(slots)), origins_(slots), entries_(slots) {}

  // These need no lock.

  /// Whether the stream has work for a fence to follow.
  bool needs_fence(const engine::StreamOrder& order);
  /// Puts the slot's fence on the stream, after the signals that the order has.
  void fence(mcast::SlotId slot, engine::StreamOrder& order);
  /// For the thread that publishes the slot.
  Origin& origin(mcast::SlotId slot) { return origins_[slot]; }
  bool passed(mcast::SlotId slot) { return fences_->passed(slot); }

  // The rest need the publisher's lock.

  void push(const Entry& entry) { entries_.push(entry); }
  /// A published frame, whose `info` the caller fills in.
  mcast::FrameInfo& push(mcast::SlotId slot, const std::byte* payload,
                         mcast::local::EarlyRows::Mask signalled, bool fenced) {
    Entry& entry = entries_.push();
    entry.frame.payload = payload;
    entry.frame.slot = slot;
    entry.published = true;
    entry.signalled = signalled;
    entry.fenced = fenced;
    return entry.frame.info;
  }
  /// Returns false, and does nothing, at the limit of stream events.
  bool push(mcast::EventLog::Content stream_event);
  void drop_stream_events() { stream_events_.clear(); }
  /// Saves `dispatch` a look at the first slot's fence.
  void mark_first_passed() { entries_.front().fenced = false; }
  /// Passes on all that is ready. Returns whether any slot was.
  bool dispatch(mcast::Dispatcher& dispatcher, mcast::local::LocalSender* local, Time now);
  /// Offers early subscribers the frames that are not. `dispatch` does this too.
  void announce(const mcast::Dispatcher& dispatcher, mcast::local::LocalSender* local);

  [[nodiscard]] bool has_slots() const { return !entries_.empty(); }
  [[nodiscard]] bool has_stream_events() const { return !stream_events_.empty(); }
  /// The first slot, if its fence has not been seen to pass.
  [[nodiscard]] std::optional<mcast::SlotId> first_fence() const {
    return has_slots() && entries_[0].fenced ? std::optional(entries_[0].frame.slot) : std::nullopt;
  }
  /// Whether the last `dispatch` stopped at a fence, a copy or an early frame that is not confirmed.
  [[nodiscard]] bool awaits_gpu() const { return awaits_gpu_; }
  /// How many slots have ever come in, and gone out.
  [[nodiscard]] std::uint64_t pushed() const { return dispatched_ + entries_.size(); }
  [[nodiscard]] std::uint64_t dispatched() const { return dispatched_; }

 private:
  struct PendingEvent {
    mcast::EventLog::Shared content;
    std::uint64_t after;  ///< So many slots had been pushed.
  };

  void confirm_ahead(mcast::local::LocalSender& local);
  void declare_void(mcast::Dispatcher& dispatcher);

  engine::Device& device_;
  std::uint64_t epoch_;
  std::unique_ptr<engine::Fences> fences_;    // By slot.
  alignas(64) std::atomic<int> unasked_ = 0;  // Fences to come with no asking whether their stream is idle.
  std::vector<Origin> origins_;               // By slot.
  engine::Fifo<Entry> entries_;
  mcast::StreamEvent void_run_{};  // Void frames that the dispatcher has yet to hear of.
  std::deque<PendingEvent> stream_events_;
  std::size_t stream_event_bytes_ = 0;
  std::uint64_t dispatched_ = 0;
  bool awaits_gpu_ = false;
};

}  // namespace framecast::pipeline
