#pragma once

#include <condition_variable>

#include "engine/host.hpp"

namespace framecast::pipeline {

/// Limits how many of a subscriber's joins go on at once, as each needs several descriptors for a moment.
class JoinGate {
 public:
  /// Waits for a turn, which lasts while the result does. Null if `stop` came first.
  std::shared_ptr<void> enter(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!freed_.wait(lock, stop, [&] { return turns_ > 0; })) return nullptr;
    --turns_;
    return {this, [](JoinGate* gate) {
              const std::lock_guard held(gate->mutex_);
              ++gate->turns_;
              gate->freed_.notify_one();
            }};
  }

 private:
  static constexpr std::uint64_t kDescriptorsPerTurn = 32;

  std::mutex mutex_;
  std::condition_variable_any freed_;
  std::uint64_t turns_ = engine::count_descriptors().limit / kDescriptorsPerTurn + 1;
};

}  // namespace framecast::pipeline
