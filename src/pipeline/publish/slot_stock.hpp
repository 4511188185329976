#pragma once

#include "engine/spin.hpp"
#include "engine/spsc_queue.hpp"
#include "mcast/delivery/slot_table.hpp"

namespace framecast::pipeline {

/// Slots that were acquired ahead of the user, so that in a burst most calls of `acquire` do without the
/// publisher's lock.
class SlotStock : Immovable {
 public:
  explicit SlotStock(std::size_t capacity) : capacity_(capacity), slots_(capacity) {}

  /// For any thread. Lends `count` slots, or none if it has fewer. Returns whether it has.
  template <class Lend>
  bool lend_all(std::size_t count, Lend& lend) {
    if (count > capacity_) return false;
    const std::lock_guard lock(lock_);
    if (slots_.peek(count - 1) == nullptr && slots_.available() < count) return false;
    for (; count > 0; --count) lend(slots_.pop());
    return true;
  }
  [[nodiscard]] std::size_t size() const { return slots_.size(); }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }

  // The rest need the publisher's lock.

  /// Returns how many it has lent.
  template <class Lend>
  std::size_t lend_up_to(std::size_t most, Lend lend) {
    if (size() == 0) return 0;
    const std::lock_guard lock(lock_);
    const std::size_t count = std::min(most, slots_.available());
    for (std::size_t left = count; left > 0; --left) lend(slots_.pop());
    return count;
  }

  /// Adds up to `most`, while `acquire` gives any.
  template <class Acquire>
  void fill(std::size_t most, Acquire acquire) {
    for (most = std::min(most, capacity_ - size()); most > 0; --most) {
      const std::optional<mcast::SlotId> slot = acquire();
      if (!slot) break;
      slots_.stage() = *slot;
    }
    slots_.commit();
  }

 private:
  std::size_t capacity_;
  engine::SpscQueue<mcast::SlotId> slots_;
  engine::SpinLock lock_;  // Between those that take slots.
};

}  // namespace framecast::pipeline
