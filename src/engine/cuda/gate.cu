// The kernels at the ends of a graph: see `Gates`.
#include "engine/cuda/gate.cuh"

namespace framecast::engine::cuda {
namespace {

constexpr unsigned kPassWords = sizeof(GatePass) / sizeof(std::uint32_t);
static_assert(kPassWords <= kGateThreads);
// An echo is polled this often for each look across the bus.
constexpr unsigned kEchoPolls = 64;

__device__ bool reached(const std::uint32_t* word, std::uint32_t value) {
  std::uint32_t seen = 0;
  asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(seen) : "l"(word) : "memory");
  return static_cast<std::int32_t>(seen - value) >= 0;
}

__device__ std::uint64_t nanoseconds() {
  std::uint64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ bool await(const GatePass& pass, unsigned wait) {
  for (const std::uint64_t start = nanoseconds(); nanoseconds() - start < kGatePatienceNs;) {
    for (unsigned poll = 0; pass.echo[wait] != nullptr && poll < kEchoPolls; ++poll) {
      if (reached(pass.echo[wait], pass.echo_value[wait])) return true;
    }
    if (reached(pass.awaited[wait], pass.awaited_value[wait])) return true;
  }
  return false;
}

// Frames, slots and the graph's buffers are all aligned to 16 bytes, though an adopted window may not be.
__device__ void copy(std::byte* to, const std::byte* from, std::size_t bytes, std::size_t thread,
                     std::size_t threads) {
  const bool aligned =
      (reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % sizeof(uint4) == 0;
  const std::size_t vectors = aligned ? bytes / sizeof(uint4) : 0;
  for (std::size_t at = thread; at < vectors; at += threads)
    reinterpret_cast<uint4*>(to)[at] = reinterpret_cast<const uint4*>(from)[at];
  for (std::size_t at = vectors * sizeof(uint4) + thread; at < bytes; at += threads) to[at] = from[at];
}

__device__ void copy_word(GatePass& to, const GatePass& from) {
  if (threadIdx.x >= kPassWords) return;
  reinterpret_cast<std::uint32_t*>(&to)[threadIdx.x] =
      reinterpret_cast<const volatile std::uint32_t*>(&from)[threadIdx.x];
}

}  // namespace

// One block, so that while it waits it keeps no other kernel from running.
extern "C" __global__ void framecast_gate_entry(GateArguments gate) {
  __shared__ GatePass pass;
  bool failed = gate.state->failed != 0;
  copy_word(pass, gate.passes[gate.state->finished % kGatePasses]);
  __syncthreads();
  copy_word(gate.state->pass, pass);
  if (!failed && threadIdx.x < pass.waits) failed = !await(pass, threadIdx.x);
  if (__syncthreads_or(failed ? 1 : 0) != 0) {
    *gate.failed = gate.state->failed = 1;
  } else if (gate.bytes <= kGateCopyBytes) {
    copy(gate.buffer, pass.from, gate.bytes, threadIdx.x, kGateThreads);
  }
}

extern "C" __global__ void framecast_gate_copy(GateArguments gate, bool inward) {
  if (gate.state->failed != 0) return;
  const GatePass& pass = gate.state->pass;
  copy(inward ? gate.buffer : pass.to, inward ? pass.from : gate.buffer, gate.bytes,
       std::size_t{blockIdx.x} * kGateThreads + threadIdx.x, std::size_t{gridDim.x} * kGateThreads);
}

// Readers on this GPU and cards that read its memory all go through its second-level cache, so a fence that
// reaches that far is enough.
extern "C" __global__ void framecast_gate_exit(GateArguments gate) {
  __shared__ GatePass pass;
  const bool failed = gate.state->failed != 0;
  const std::uint32_t finished = gate.state->finished + 1;
  std::byte* to = gate.state->pass.to;
  // The first part is read before its address is known, which saves a trip to memory.
  const std::size_t first = sizeof(uint4) * threadIdx.x;
  const bool copies = gate.bytes <= kGateCopyBytes;
  const bool ahead = copies && first + sizeof(uint4) <= gate.bytes;
  const uint4 part = ahead ? *reinterpret_cast<const uint4*>(gate.buffer + first) : uint4();
  copy_word(pass, gate.state->pass);
  if (!failed && copies) {
    const bool aligned = reinterpret_cast<std::uintptr_t>(to) % sizeof(uint4) == 0;
    const std::size_t vectors =
        gate.bytes / sizeof(uint4) < kGateThreads ? gate.bytes / sizeof(uint4) : kGateThreads;
    const std::size_t done = aligned ? vectors * sizeof(uint4) : 0;
    if (ahead && aligned) *reinterpret_cast<uint4*>(to + first) = part;
    copy(to + done, gate.buffer + done, gate.bytes - done, threadIdx.x, kGateThreads);
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
  for (unsigned signal = 0; signal < pass.signals; ++signal)
    *static_cast<volatile std::uint32_t*>(pass.raised[signal]) = pass.raised_value[signal];
  *static_cast<volatile std::uint32_t*>(gate.finished) = gate.state->finished = finished;
}

}  // namespace framecast::engine::cuda
