#pragma once

#include "engine/spin.hpp"
#include "mcast/delivery/slot_table.hpp"

namespace framecast::pipeline {

/// Slots that were acquired ahead of the user, so that in a burst most calls of `acquire` do without the
/// publisher's lock.
class SlotStock : Immovable {
 public:
  static constexpr std::size_t kMost = 64;

  /// For any thread. Lends `count` slots, or none if it has fewer. Returns whether it has.
  template <class Lend>
  bool lend_all(std::size_t count, Lend& lend) {
    if (size() < count) return false;
    const std::lock_guard lock(lock_);
    if (size() < count) return false;
    lend_top(count, lend);
    return true;
  }
  [[nodiscard]] std::size_t size() const { return size_.load(std::memory_order_relaxed); }

  // The rest need the publisher's lock.

  /// Returns how many it has lent.
  template <class Lend>
  std::size_t lend_up_to(std::size_t most, Lend lend) {
    if (size() == 0) return 0;
    const std::lock_guard lock(lock_);
    const std::size_t count = std::min(most, size());
    lend_top(count, lend);
    return count;
  }

  /// Adds up to `most`, while `acquire` gives any.
  template <class Acquire>
  void fill(std::size_t most, Acquire acquire) {
    const std::lock_guard lock(lock_);
    std::size_t count = size();
    for (const std::size_t end = std::min(count + most, kMost); count < end; ++count) {
      const std::optional<mcast::SlotId> slot = acquire();
      if (!slot) break;
      slots_[count] = *slot;
    }
    size_.store(count, std::memory_order_relaxed);
  }

 private:
  template <class Lend>
  void lend_top(std::size_t count, Lend& lend) {
    const std::size_t left = size() - count;
    for (const mcast::SlotId slot : std::span(slots_).subspan(left, count)) lend(slot);
    size_.store(left, std::memory_order_relaxed);
  }

  alignas(64) engine::SpinLock lock_;
  std::atomic<std::size_t> size_ = 0;
  std::array<mcast::SlotId, kMost> slots_{};
};

}  // namespace framecast::pipeline
