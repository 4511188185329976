#pragma once

#include <atomic>
#include <bit>
#include <cassert>
#include <vector>

#include "engine/basics.hpp"

namespace framecast::engine {

/// A queue from one producer to one consumer, with no lock. It allocates once, and never waits for room: its
/// items stand for slots, so the producer cannot have more of them than it holds.
template <class T>
class SpscQueue : Immovable {
 public:
  explicit SpscQueue(std::size_t capacity) : items_(std::bit_ceil(capacity)), mask_(items_.size() - 1) {}

  /// For either side. The other may change it at any time.
  [[nodiscard]] std::size_t size() const {
    const std::size_t head = head_.load(std::memory_order_acquire);
    return tail_.load(std::memory_order_acquire) - head;
  }

  // For the producer.

  [[nodiscard]] bool all_taken() const { return head_.load(std::memory_order_acquire) == staged_; }
  /// An item to fill in, which the consumer sees at the next `commit`.
  T& stage() {
    assert(staged_ - head_ <= mask_);
    return items_[staged_++ & mask_];
  }
  void commit() { tail_.store(staged_, std::memory_order_release); }
  void push(const T& item) {
    stage() = item;
    commit();
  }

  // For the consumer.

  [[nodiscard]] bool empty() const {
    const std::size_t head = head_.load(std::memory_order_relaxed);
    if (head >= seen_) seen_ = tail_.load(std::memory_order_acquire);
    return head == seen_;
  }
  /// These two need an item, as `empty` or `size` has shown.
  [[nodiscard]] const T& front() const { return items_[head_.load(std::memory_order_relaxed) & mask_]; }
  T pop() {
    const T item = front();
    head_.store(head_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    return item;
  }

 private:
  std::vector<T> items_;
  std::size_t mask_;
  alignas(64) std::atomic<std::size_t> tail_ = 0;
  std::size_t staged_ = 0;
  alignas(64) std::atomic<std::size_t> head_ = 0;
  mutable std::size_t seen_ = 0;  // The consumer's last reading of the tail.
};

}  // namespace framecast::engine
