#pragma once

// A cache line takes about 100 ns to come from another core, which is longer than a small frame's work.
// Neither of these faults, whatever the address.

#include <cstddef>

namespace framecast::engine {

inline constexpr std::size_t kCacheLine = 64;

/// Starts to fetch the object's first and last lines.
template <class T>
void prefetch(const T* object) {
  __builtin_prefetch(object);
  if (sizeof(T) > alignof(T)) __builtin_prefetch(reinterpret_cast<const char*>(object + 1) - 1);
}

/// The same, and takes them from other cores.
template <class T>
void prefetch_for_writing(const T* object) {
  const auto fetch = [](const void* address) {
#ifdef __x86_64__
    asm("prefetchw (%0)" : : "r"(address));  // The builtin needs a flag that Debian's baseline lacks.
#else
    __builtin_prefetch(address, 1);
#endif
  };
  fetch(object);
  if (sizeof(T) > alignof(T)) fetch(reinterpret_cast<const char*>(object + 1) - 1);
}

}  // namespace framecast::engine
