#pragma once

#include <map>

#include "mcast/pool.hpp"

namespace framecast::pipeline {

/// Finds a subscriber's pool. It has more than one only if its publishers' frames differ in size, or come in
/// on different NUMA nodes. A pool lasts while a connection uses it.
class Pools {
 public:
  explicit Pools(std::shared_ptr<mcast::Reservations> reservations = nullptr)
      : reservations_(std::move(reservations)) {}

  [[nodiscard]] bool has_reservations() const { return reservations_ != nullptr; }
  std::shared_ptr<mcast::Pool> of(engine::Device& device, std::optional<unsigned> node,
                                  std::size_t block_bytes, std::uint32_t slots) {
    const std::lock_guard lock(mutex_);
    std::erase_if(pools_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<mcast::Pool>& known = pools_[{node, block_bytes, slots}];
    std::shared_ptr<mcast::Pool> pool = known.lock();
    if (!pool) known = pool = std::make_shared<mcast::Pool>(device, block_bytes, slots, reservations_);
    return pool;
  }

 private:
  const std::shared_ptr<mcast::Reservations> reservations_;
  std::mutex mutex_;
  std::map<std::tuple<std::optional<unsigned>, std::size_t, std::uint32_t>, std::weak_ptr<mcast::Pool>>
      pools_;
};

}  // namespace framecast::pipeline
