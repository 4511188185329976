#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/bell.hpp"

namespace framecast::engine {

/// Work that shares the loop's thread.
class Task : Immovable {
 public:
  virtual ~Task() = default;
  /// Does a bounded amount of work without blocking. Returns when to run again if nothing else happens.
  virtual Time run(Time now) noexcept = 0;
  /// Adds the descriptors whose being readable should run the task. Asked after each run.
  virtual void watch(std::vector<pollfd>& descriptors) const = 0;

 private:
  friend class Loop;
  std::atomic<bool> woken_ = true;
  Time due_ = kNever;
  std::size_t watched_ = 0;
};

/// One thread that runs each of its tasks when its descriptor is readable, its deadline passes or it is
/// woken.
class Loop : Immovable {
 public:
  /// Runs on the CPUs of that NUMA node.
  explicit Loop(std::optional<unsigned> node = {});
  ~Loop();

  void add(Task& task);
  /// Returns once the task is not running and never will again. Not for use inside a task.
  void remove(Task& task);
  /// Makes the task run soon. Costs a system call only while the loop sleeps.
  void wake(Task& task);

 private:
  std::unique_lock<std::mutex> interrupt();
  void wake();
  void run();
  Time run_tasks();

  Bell bell_;
  std::mutex mutex_;  // Held while tasks run.
  std::vector<Task*> tasks_;
  std::vector<pollfd> watched_;  // The bell's, then each task's.
  std::vector<pollfd> polled_;
  bool reordered_ = true;  // Since `watched_` was made.
  bool all_due_ = false;
  std::atomic<int> interrupters_ = 0;
  std::atomic<bool> woken_ = false;
  std::atomic<bool> sleeping_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace framecast::engine
