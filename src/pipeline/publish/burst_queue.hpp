#pragma once

#include "engine/spin.hpp"
#include "engine/spsc_queue.hpp"
#include "mcast/delivery/slot_table.hpp"

namespace framecast::pipeline {

/// While it is open, `publish` leaves frames here, and neither takes the publisher's lock nor wakes the I/O
/// thread. That thread must keep looking until it is shut.
class BurstQueue : Immovable {
 public:
  struct Entry {
    mcast::FrameInfo info;
    mcast::SlotId slot;
  };

  explicit BurstQueue(std::size_t slots) : entries_(slots) {}

  /// For any thread. If it is open, has `fill(entry, place, sequence)` write each of `count` entries, and
  /// sets `first` to the first one's sequence number.
  template <class Fill>
  bool push(std::size_t count, Fill fill, std::uint64_t& first) {
    if (!open_.load(std::memory_order_relaxed)) return false;
    const std::lock_guard lock(lock_);
    if (!open_.load(std::memory_order_relaxed)) return false;
    first = next_sequence_;
    for (std::size_t place = 0; place < count; ++place) fill(entries_.stage(), place, next_sequence_++);
    entries_.commit();
    return true;
  }

  // The rest need the publisher's lock.

  [[nodiscard]] bool is_open() const { return open_.load(std::memory_order_relaxed); }

  void open(std::uint64_t next_sequence) {
    const std::lock_guard lock(lock_);
    next_sequence_ = next_sequence;
    open_.store(true, std::memory_order_relaxed);
  }

  /// Follow it with `drain`.
  void shut() {
    const std::lock_guard lock(lock_);
    open_.store(false, std::memory_order_relaxed);
  }

  /// Passes on those that it has now. Returns whether there were any.
  template <class Accept>
  bool drain(Accept accept) {
    const std::size_t count = entries_.available();
    for (std::size_t place = 0; place < count; ++place) accept(entries_.pop());
    return count > 0;
  }

 private:
  engine::SpscQueue<Entry> entries_;
  alignas(64) std::atomic<bool> open_ = false;
  alignas(64) engine::SpinLock lock_;  // Between the user's threads, and against `shut`.
  std::uint64_t next_sequence_ = 0;
};

}  // namespace framecast::pipeline
