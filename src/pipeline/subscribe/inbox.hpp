#pragma once

#include "engine/notifier.hpp"
#include "engine/spin.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::pipeline {

/// A subscriber's lock, and its way to wait. News may come from this process or from a publisher's, so
/// waiting is on a descriptor: one thread sleeps there, and any others wait for it to wake.
class Inbox : Immovable {
 public:
  [[nodiscard]] std::unique_lock<std::mutex> lock() {
    if (mutex_.try_lock()) return {mutex_, std::adopt_lock};
    ++knocking_;
    std::unique_lock lock = engine::lock_soon(mutex_);
    --knocking_;
    return lock;
  }
  /// For the loop's thread, whose other streams must not wait while a user's thread copies a frame.
  [[nodiscard]] std::unique_lock<std::mutex> try_lock() {
    std::unique_lock lock(mutex_, std::defer_lock);
    if (!queued_ && lock.try_lock()) return lock;
    // Only one such thread tries at a time, as each try takes the mutex's cache line from its holder.
    const Time limit = Clock::now() + kSpin;
    while (queued_ || queued_.exchange(true)) {
      if (Clock::now() >= limit) return lock;
      std::this_thread::yield();
    }
    ++knocking_;
    while (!lock.try_lock() && Clock::now() < limit) std::this_thread::yield();
    --knocking_;
    queued_ = false;
    return lock;
  }
  [[nodiscard]] int fd() const { return notifier_.fd(); }

  // The rest need the lock.

  void notify() {
    if (std::exchange(dozing_, false)) notifier_.notify();
  }

  /// From now on the user's own poll loop watches the descriptor too.
  void share() {
    if (!std::exchange(shared_, true)) notifier_.notify();
  }

  /// Waits until `ready` holds, and returns whether it does. While it spins it calls `errand`, if there is
  /// one, without the lock. `doze` asks publishers to ring with their next frame.
  template <class Ready, class Doze>
  bool wait(std::unique_lock<std::mutex>& lock, Timeout timeout, Duration spin_time, Ready ready,
            const std::function<void()>& errand, Doze doze) {
    if (ready()) return true;
    if (timeout <= Timeout::zero() && !shared_) return false;
    const Time now = Clock::now();
    const Time deadline = deadline_after(now, std::max(timeout, Timeout::zero()));
    if (spin(lock, std::min(deadline, deadline_after(now, spin_time)), now, ready, errand)) return true;
    do {
      if (sleeping_) {
        if (woken_.wait_until(lock, deadline) == std::cv_status::timeout) return ready();
        continue;
      }
      notifier_.clear();
      dozing_ = true;
      doze();
      if (ready()) {
        if (shared_) notifier_.notify();  // There may be more.
        return true;
      }
      if (Clock::now() >= deadline) return false;
      sleeping_ = true;
      lock.unlock();
      notifier_.wait_until(deadline);
      lock = this->lock();
      sleeping_ = false;
      woken_.notify_all();
    } while (!ready());
    return true;
  }

  /// For a wait that is not for frames, and so must leave the descriptor as it is.
  template <class Ready>
  bool wait_aside(std::unique_lock<std::mutex>& lock, Timeout timeout, const Ready& ready) {
    return pipeline::wait(changed_, lock, timeout, ready);
  }

  void notify_aside() { changed_.notify_all(); }
  void notify_all() {
    notify();
    notify_aside();
  }

 private:
  /// How long a spinning thread keeps its core from others.
  static constexpr Duration kShare = std::chrono::microseconds(4);
  /// For each reading of the clock, which takes as long as one.
  static constexpr int kLooks = 8;

  template <class Ready>
  bool spin(std::unique_lock<std::mutex>& lock, Time deadline, Time now, Ready& ready,
            const std::function<void()>& errand) {
    for (Time yield_at = now + kShare; now < deadline; now = Clock::now()) {
      if (const bool yields = knocking_ > 0 || now >= yield_at; yields || errand) {
        lock.unlock();
        if (yields) {
          std::this_thread::yield();
          yield_at = Clock::now() + kShare;
        }
        if (errand) errand();
        lock = this->lock();
      }
      for (int look = errand ? 1 : kLooks; look > 0; --look) {
        if (ready()) return true;
      }
    }
    return false;
  }

  std::mutex mutex_;
  std::atomic<int> knocking_ = 0;                 // Threads that want the mutex.
  alignas(64) std::atomic<bool> queued_ = false;  // An I/O thread is one of them.
  alignas(64) std::condition_variable woken_;
  std::condition_variable changed_;
  engine::Notifier notifier_;
  bool dozing_ = false;
  bool sleeping_ = false;
  bool shared_ = false;
};

}  // namespace framecast::pipeline
