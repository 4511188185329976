#pragma once

#include <atomic>
#include <bit>
#include <cassert>
#include <vector>

#include "engine/basics.hpp"
#include "engine/prefetch.hpp"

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
  [[nodiscard]] std::size_t uncommitted() const { return staged_ - committed_; }
  /// An item to fill in, which the consumer sees at the next `commit`.
  T& stage() {
    assert(staged_ - head_ <= mask_);
    prefetch_for_writing(&items_[(staged_ + kAhead) & mask_]);
    return items_[staged_++ & mask_];
  }
  void commit() { tail_.store(committed_ = staged_, std::memory_order_release); }
  void push(const T& item) {
    stage() = item;
    commit();
  }

  // For the consumer.

  [[nodiscard]] bool empty() const { return popped_ >= seen_ && available() == 0; }
  /// How many may be popped.
  std::size_t available() const { return (seen_ = tail_.load(std::memory_order_acquire)) - popped_; }
  /// These two need an item, as `empty`, `available` or `size` has shown.
  [[nodiscard]] const T& front() const { return items_[popped_ & mask_]; }
  T pop() {
    if (const T* later = peek(kAhead)) prefetch(later);
    const T item = front();
    head_.store(++popped_, std::memory_order_release);
    return item;
  }
  /// So far behind the front, if it is known to have come.
  [[nodiscard]] const T* peek(std::size_t place) const {
    return popped_ + place < seen_ ? &items_[(popped_ + place) & mask_] : nullptr;
  }

 private:
  static constexpr std::size_t kAhead = std::max<std::size_t>(8, 2 * kCacheLine / sizeof(T));

  std::vector<T> items_;
  std::size_t mask_;
  alignas(kCacheLine) std::atomic<std::size_t> tail_ = 0;
  alignas(kCacheLine) std::size_t staged_ = 0;
  std::size_t committed_ = 0;
  alignas(kCacheLine) std::atomic<std::size_t> head_ = 0;
  alignas(kCacheLine) std::size_t popped_ = 0;
  mutable std::size_t seen_ = 0;  // The consumer's last reading of the tail.
};

}  // namespace framecast::engine
