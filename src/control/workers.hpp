#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "engine/basics.hpp"

namespace framecast::control {

/// Threads for work that blocks. Jobs with one key run in order. Destruction waits for them all.
class Workers : Immovable {
 public:
  /// With no threads, each job runs in `run`.
  explicit Workers(std::size_t threads) : lanes_(threads) {}

  /// The job must not throw.
  void run(std::uint64_t key, std::function<void()> job) {
    if (lanes_.empty()) return job();
    Lane& lane = lanes_[key % lanes_.size()];
    const std::lock_guard lock(lane.mutex);
    lane.jobs.push_back(std::move(job));
    lane.added.notify_one();
  }

 private:
  struct Lane {
    void work(const std::stop_token& stop) {
      std::unique_lock lock(mutex);
      while (added.wait(lock, stop, [&] { return !jobs.empty(); })) {
        const std::function<void()> job = std::move(jobs.front());
        jobs.pop_front();
        lock.unlock();
        job();
        lock.lock();
      }
    }

    std::mutex mutex;
    std::condition_variable_any added;
    std::deque<std::function<void()>> jobs;
    std::jthread thread{[this](const std::stop_token& stop) { work(stop); }};
  };

  std::vector<Lane> lanes_;
};

}  // namespace framecast::control
