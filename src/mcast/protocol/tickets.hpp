#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

#include "engine/basics.hpp"

namespace framecast::mcast {

/// The tickets that a sealed publisher admits: one for each client that has the right. Thread-safe.
class Tickets : Immovable {
 public:
  void replace(std::vector<std::uint64_t> tickets) {
    std::ranges::sort(tickets);
    const std::lock_guard lock(mutex_);
    tickets_ = std::move(tickets);
    ++version_;
  }

  [[nodiscard]] bool has(std::uint64_t ticket) const {
    const std::lock_guard lock(mutex_);
    return std::ranges::binary_search(tickets_, ticket);
  }

  [[nodiscard]] std::uint64_t version() const { return version_; }

 private:
  mutable std::mutex mutex_;
  std::vector<std::uint64_t> tickets_;
  std::atomic<std::uint64_t> version_ = 0;
};

}  // namespace framecast::mcast
