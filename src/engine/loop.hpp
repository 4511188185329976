#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/notifier.hpp"
#include "engine/poller.hpp"

namespace framecast::engine {

/// Work that shares the loop's thread.
class Task : Immovable {
 public:
  virtual ~Task() = default;
  /// Does a bounded amount of work without blocking. Returns when to run again if nothing else happens.
  virtual Time run(Time now) noexcept = 0;
  /// Adds the descriptors whose being readable should run the task. Asked after each run.
  virtual void watch(std::vector<pollfd>& descriptors) const = 0;

 protected:
  /// For `run` to call, when it expects to be woken soon: until then the loop spins rather than sleeps.
  void stay_alert(Time until) { alert_until_ = until; }

 private:
  friend class Loop;
  using Timers = std::multimap<Time, Task*>;

  std::atomic<bool> woken_ = true;
  std::atomic<bool> driven_ = false;
  std::atomic<bool> parked_ = false;
  bool added_ = false;
  Time ran_at_{};
  Time due_ = kNever;
  Time alert_until_{};
  std::size_t first_watched_ = 0;  // Its part of the loop's list of descriptors.
  std::size_t watched_ = 0;
  std::vector<pollfd> parked_on_;
  Timers::iterator timer_;        // While it is parked.
  Timers::node_type idle_timer_;  // Otherwise, so that to park it allocates nothing.
};

/// One thread that runs each of its tasks when its descriptor is readable, its deadline passes or it is
/// woken. Where there are many, the quiet ones are parked behind one descriptor, and cost a poll nothing.
class Loop : Immovable {
 public:
  enum class Cores : std::uint8_t { of_creator, of_process };

  /// Runs on those of these cores that are on the NUMA node.
  explicit Loop(std::optional<unsigned> node = {}, Cores cores = Cores::of_creator);
  ~Loop();

  void add(Task& task);
  /// Returns once the task is not running and never will again. Not for use inside a task.
  void remove(Task& task);
  /// Makes the task run soon, for news that was put under a lock that it takes. Costs a system call only
  /// while the loop sleeps.
  void wake(Task& task);

  // These two save a hand-over between threads. Each does nothing while the loop runs its tasks, or waits to.

  /// Calls `work(now)` as if it were the task's `run`, unless that has other work waiting. Returns whether it
  /// did.
  template <class Work>
  bool stand_in(Task& task, Work work) {
    const std::unique_lock lock = borrow();
    const Time now = Clock::now();
    if (!lock || !task.added_ || task.woken_ || task.due_ <= now) return false;
    const bool was_parked = unpark(task, now);
    task.due_ = std::min(task.due_, work(now));
    if (was_parked || task.due_ < soonest_) wake();
    return true;
  }
  /// Runs the task, for a caller that polls. The loop leaves it alone until the calls have ceased for kLease.
  void drive(Task& task);
  /// Whether this thread is inside `drive`.
  static bool driving();

 private:
  static constexpr Duration kLease = std::chrono::microseconds(250);
  /// How long descriptors may go unheeded while the loop is alert.
  static constexpr Duration kGlance = std::chrono::microseconds(20);

  /// With more tasks than this, one is parked once it has not run for `kQuiet`, and is not due as soon.
  static constexpr std::size_t kFewTasks = 16;
  static constexpr Duration kQuiet = std::chrono::milliseconds(2);

  struct Rest {
    Time until;
    Time alert_until;
  };

  std::unique_lock<std::mutex> claim();
  std::unique_lock<std::mutex> borrow();
  std::unique_lock<std::mutex> interrupt();
  void wake();
  void run();
  Rest run_tasks();
  void rest(Rest rest);
  bool park(Task& task, Time now);
  /// Returns whether it was parked.
  bool unpark(Task& task, Time now);
  void unpark_those_with_work(Time now);

  Notifier notifier_;
  std::mutex mutex_;          // Held while tasks run.
  std::vector<Task*> tasks_;  // Those that are not parked.
  Task::Timers parked_;
  Poller parked_descriptors_{Poller::Opening::late};
  std::mutex rousing_;           // Guards the next.
  std::vector<Task*> roused_;    // Woken while parked.
  std::vector<pollfd> watched_;  // The notifier's, the parked tasks', and then each other task's.
  std::vector<pollfd> polled_;
  bool all_due_ = false;
  Time soonest_{};
  Time polled_at_{};
  std::atomic<int> claimants_ = 0;
  std::atomic<bool> woken_ = false;
  std::atomic<bool> sleeping_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace framecast::engine
