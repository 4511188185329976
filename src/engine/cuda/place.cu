// The placement kernels: one launch copies many ranges of bytes, each to its own address.
#include "engine/cuda/place.cuh"

namespace framecast::engine::cuda {
namespace {

/// Copies up to MostBytes with Threads threads, of which this is number `rank`.
template <unsigned Threads, unsigned MostBytes>
__device__ void copy_together(std::byte* to, const std::byte* from, unsigned bytes, unsigned rank) {
  constexpr unsigned kWordsEach = MostBytes / sizeof(uint4) / Threads;
  const bool aligned =
      (reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % sizeof(uint4) == 0;
  const unsigned words = aligned ? bytes / sizeof(uint4) : 0;

  // Every load is issued before any store, so that they wait on memory together.
  uint4 held[kWordsEach];  // NOLINT(modernize-avoid-c-arrays)
#pragma unroll
  for (unsigned i = 0; i < kWordsEach; ++i) {
    const unsigned word = rank + i * Threads;
    if (word < words) held[i] = reinterpret_cast<const uint4*>(from)[word];
  }
#pragma unroll
  for (unsigned i = 0; i < kWordsEach; ++i) {
    const unsigned word = rank + i * Threads;
    if (word < words) reinterpret_cast<uint4*>(to)[word] = held[i];
  }
  for (std::size_t i = words * sizeof(uint4) + rank; i < bytes; i += Threads) to[i] = from[i];
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kPlaceThreads)
    framecast_place_runs(const __grid_constant__ Runs runs) {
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
  copy_together<kPlaceThreads, kTileBytes>(runs.to[run] + offset, runs.from[run] + offset,
                                           left < kTileBytes ? left : kTileBytes, threadIdx.x);
}

extern "C" __global__ void __launch_bounds__(kPlaceThreads)
    framecast_place_pieces(const Piece* table, unsigned count) {
  __shared__ Piece pieces[kPiecesPerBlock];  // NOLINT(modernize-avoid-c-arrays)
  const unsigned listed = blockIdx.x * kPiecesPerBlock + threadIdx.x;
  if (threadIdx.x < kPiecesPerBlock) pieces[threadIdx.x] = listed < count ? table[listed] : Piece{};
  __syncthreads();

  constexpr unsigned kWarp = kPlaceThreads / kPiecesPerBlock;
  const Piece piece = pieces[threadIdx.x / kWarp];
  const std::uint64_t to = piece.size_and_to & ((std::uint64_t{1} << Piece::kSizeShift) - 1);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  copy_together<kWarp, kPieceBytes>(reinterpret_cast<std::byte*>(to), piece.from,
                                    static_cast<unsigned>(piece.size_and_to >> Piece::kSizeShift),
                                    threadIdx.x % kWarp);
}

}  // namespace framecast::engine::cuda
