#pragma once

#include <unistd.h>

#include <ctime>
#include <fstream>

#include "engine/basics.hpp"

namespace framecast::bench {

inline std::int64_t now_ns() {
  return Clock::now().time_since_epoch().count();
}

/// Of all this process's threads.
inline double cpu_seconds() {
  timespec used{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) + 1e-9 * static_cast<double>(used.tv_nsec);
}

inline std::int64_t resident_bytes() {
  std::int64_t mapped = 0;
  std::int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * getpagesize();
}

}  // namespace framecast::bench
