#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

namespace framecast::engine {

/// Tells the core that this thread only waits.
inline void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// For a mutex that is held for microseconds, which is much less than it takes to sleep and wake.
inline std::unique_lock<std::mutex> lock_soon(std::mutex& mutex) {
  constexpr int kPauses = 64;
  constexpr int kYields = 64;
  for (int tries = 0; tries < kPauses + kYields; ++tries) {
    if (mutex.try_lock()) return {mutex, std::adopt_lock};
    if (tries < kPauses) {
      relax();
    } else {
      std::this_thread::yield();
    }
  }
  return std::unique_lock(mutex);
}

/// For a few instructions that threads seldom run at once. It has one atomic operation, where a mutex has
/// two.
class SpinLock {
 public:
  void lock() {
    // It is held for long only if its holder has lost its core, and perhaps to this thread.
    for (int tries = 0; held_.exchange(true, std::memory_order_acquire); tries = std::min(tries + 1, kSpins))
      tries < kSpins ? relax() : std::this_thread::sleep_for(kPause);
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  static constexpr int kSpins = 256;
  static constexpr std::chrono::microseconds kPause{1};

  std::atomic<bool> held_ = false;
};

}  // namespace framecast::engine
