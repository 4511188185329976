#pragma once

#include <poll.h>

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/basics.hpp"
#include "engine/fd.hpp"

namespace framecast::engine {

/// Work that shares the loop's thread.
class Task : Immovable {
 public:
  virtual ~Task() = default;
  /// Does a bounded amount of work without blocking. Returns when to run again if nothing else happens.
  virtual Time run(Time now) noexcept = 0;
  /// Adds the descriptors whose being readable should run the task. Asked after each run.
  virtual void watch(std::vector<pollfd>& descriptors) const = 0;
};

/// One thread that runs its tasks whenever a descriptor is readable, a deadline passes or it is woken.
class Loop : Immovable {
 public:
  Loop();
  ~Loop();

  void add(Task& task);
  /// Returns once the task is not running and never will again. Not for use inside a task.
  void remove(Task& task);
  /// Makes every task run soon. Costs a system call only while the loop sleeps.
  void wake();

 private:
  std::unique_lock<std::mutex> interrupt();
  void run();
  Time run_tasks();
  void sleep_until(Time deadline);

  Fd wake_fd_;
  std::mutex mutex_;  // Held while tasks run.
  std::vector<Task*> tasks_;
  std::vector<pollfd> watched_;
  std::atomic<int> interrupters_ = 0;
  std::atomic<bool> woken_ = false;
  std::atomic<bool> sleeping_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace framecast::engine
