#pragma once

#include <bit>
#include <cassert>
#include <cstddef>
#include <vector>

namespace framecast::engine {

/// A queue that allocates once, when it is made.
template <class T>
class Fifo {
 public:
  explicit Fifo(std::size_t capacity) : items_(std::bit_ceil(capacity)), mask_(items_.size() - 1) {}

  [[nodiscard]] std::size_t size() const { return tail_ - head_; }
  [[nodiscard]] bool empty() const { return head_ == tail_; }
  [[nodiscard]] bool full() const { return size() > mask_; }
  [[nodiscard]] T& front() { return items_[head_ & mask_]; }
  [[nodiscard]] T& back() { return items_[(tail_ - 1) & mask_]; }
  /// Counts from the front.
  [[nodiscard]] T& operator[](std::size_t place) { return items_[(head_ + place) & mask_]; }
  [[nodiscard]] const T& operator[](std::size_t place) const { return items_[(head_ + place) & mask_]; }

  void push(const T& item) { push() = item; }

  /// An item to fill in, as it was left.
  T& push() {
    assert(!full());
    return items_[tail_++ & mask_];
  }

  void push_front(const T& item) {
    assert(!full());
    items_[--head_ & mask_] = item;
  }

  T pop() {
    assert(!empty());
    return items_[head_++ & mask_];
  }

  T pop_back() {
    assert(!empty());
    return items_[--tail_ & mask_];
  }

  void clear() { head_ = tail_; }

 private:
  std::vector<T> items_;
  std::size_t mask_;
  std::size_t head_ = 0;
  std::size_t tail_ = 0;
};

}  // namespace framecast::engine
