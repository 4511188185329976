// The placement kernel: one launch copies many runs of bytes, each to its own address.
#include "engine/cuda/place.cuh"

namespace framecast::engine::cuda {
namespace {

__device__ void copy_tile(std::byte* to, const std::byte* from, unsigned bytes) {
  const bool aligned =
      (reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % sizeof(uint4) == 0;
  const unsigned words = aligned ? bytes / sizeof(uint4) : 0;

  // Every load is issued before any store, so that they wait on memory together.
  uint4 held[kPlaceWordsPerThread];  // NOLINT(modernize-avoid-c-arrays)
#pragma unroll
  for (unsigned i = 0; i < kPlaceWordsPerThread; ++i) {
    const unsigned word = threadIdx.x + i * kPlaceThreads;
    if (word < words) held[i] = reinterpret_cast<const uint4*>(from)[word];
  }
#pragma unroll
  for (unsigned i = 0; i < kPlaceWordsPerThread; ++i) {
    const unsigned word = threadIdx.x + i * kPlaceThreads;
    if (word < words) reinterpret_cast<uint4*>(to)[word] = held[i];
  }
  for (std::size_t i = words * sizeof(uint4) + threadIdx.x; i < bytes; i += kPlaceThreads) to[i] = from[i];
}

template <unsigned Capacity>
__device__ void place(const Runs<Capacity>& runs) {
  unsigned run = 0;  // The last one that starts at or before this block's tile.
  for (unsigned end = runs.count; end - run > 1;) {
    const unsigned middle = (run + end) / 2;
    if (runs.first_tile[middle] <= blockIdx.x) {
      run = middle;
    } else {
      end = middle;
    }
  }
  const unsigned offset = (blockIdx.x - runs.first_tile[run]) * kTileBytes;
  const unsigned left = runs.bytes[run] - offset;
  copy_tile(runs.to[run] + offset, runs.from[run] + offset, left < kTileBytes ? left : kTileBytes);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kPlaceThreads)
    framecast_place_few(const __grid_constant__ Runs<kFewRuns> runs) {
  place(runs);
}

extern "C" __global__ void __launch_bounds__(kPlaceThreads)
    framecast_place_many(const __grid_constant__ Runs<kManyRuns> runs) {
  place(runs);
}

}  // namespace framecast::engine::cuda
