#pragma once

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

}  // namespace framecast::engine
