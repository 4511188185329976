#pragma once

// What the kernels of a graph's gates and the code that launches them agree on.

#include <cstddef>
#include <cstdint>

namespace framecast::engine::cuda {

constexpr unsigned kGateThreads = 256;
constexpr unsigned kGateWaits = 10;
constexpr unsigned kGateSignals = 16;
/// The replays that may be unfinished.
constexpr unsigned kGatePasses = 256;
/// A gate's one block copies up to this much itself. For more, a kernel of many blocks is worth its launch.
constexpr std::size_t kGateCopyBytes = 32U << 10U;
/// A `SignalGuard` ends a wait sooner. This is for a kernel that has outlived its process, as it can under
/// MPS.
constexpr std::uint64_t kGatePatienceNs = 60'000'000'000;

// NOLINTBEGIN(modernize-avoid-c-arrays): device code cannot call std::array's members.
/// One replay. It lies in pinned memory, and the entry fetches it in one trip across the bus.
struct alignas(16) GatePass {
  const std::byte* from;
  std::byte* to;
  std::uint32_t waits;
  std::uint32_t signals;
  const std::uint32_t* awaited[kGateWaits];
  const std::uint32_t* echo[kGateWaits];
  std::uint32_t awaited_value[kGateWaits];
  std::uint32_t echo_value[kGateWaits];
  std::uint32_t* raised[kGateSignals];
  std::uint32_t raised_value[kGateSignals];
};
// NOLINTEND(modernize-avoid-c-arrays)

/// In GPU memory.
struct GateState {
  GatePass pass;
  std::uint32_t finished;
  std::uint32_t failed;
};

struct GateArguments {
  GateState* state;
  const GatePass* passes;
  std::uint32_t* finished;  ///< These two are the state's, in pinned memory.
  std::uint32_t* failed;
  std::byte* buffer;  ///< The graph's input, or its output.
  std::size_t bytes;
};

}  // namespace framecast::engine::cuda
