#pragma once

#include "framecast/resident.hpp"

namespace framecast::bench {

inline constexpr std::size_t kHopBytes = 4096;
inline constexpr std::uint32_t kMaxHops = 8192;

/// One end's record, in GPU memory. Word `i` of each frame that it reads must be `expected + i`. It writes a
/// frame whose words are one more, and then expects `step` more.
struct HopLog {
  std::uint32_t expected;
  std::uint32_t step;
  std::uint32_t frames;
  std::uint32_t wrong;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): kernels cannot call std::array's members.
  std::uint64_t started_ns[kMaxHops];
};

/// Loads every kernel, which the runtime would otherwise do at its first launch.
void load_hop_kernels();
/// With no input, it only writes the frame that starts a run.
void launch_hop(const void* in, void* out, HopLog* log, CudaStream stream);

// The floors' own. Each flag counts frames, and each wait gives up after 2 s.

/// These two read the count of frames from the log.
void launch_wait(const std::uint32_t* flag, const HopLog* log, CudaStream stream);
void launch_signal(std::uint32_t* flag, std::uint32_t more, const HopLog* log, CudaStream stream);
void launch_resident_floor(const std::uint32_t* in_flag, const void* in, std::uint32_t* out_flag, void* out,
                           std::uint32_t more, std::uint32_t frames, HopLog* log, CudaStream stream);

void launch_resident(const Resident& resident, bool leads, std::uint32_t frames, HopLog* log,
                     CudaStream stream);

}  // namespace framecast::bench
