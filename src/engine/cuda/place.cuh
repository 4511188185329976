#pragma once

// What the placement kernel and the code that launches it agree on.

#include <cstddef>
#include <cstdint>

namespace framecast::engine::cuda {

constexpr unsigned kPlaceThreads = 256;
constexpr unsigned kPlaceWordsPerThread = 2;
/// What one block copies. Each run starts a new tile.
constexpr unsigned kTileBytes = kPlaceThreads * kPlaceWordsPerThread * 16;

/// The runs travel in the launch's own arguments, so the kernel never waits on the bus to learn its work.
/// A launch costs more the larger they are, so there are two sizes; the larger fills the 4 KiB allowed.
constexpr unsigned kFewRuns = 16;
constexpr unsigned kManyRuns = 168;

// NOLINTBEGIN(modernize-avoid-c-arrays): device code cannot call std::array's members.
template <unsigned Capacity>
struct Runs {
  std::uint32_t count;
  std::uint32_t first_tile[Capacity];
  std::uint32_t bytes[Capacity];
  std::byte* to[Capacity];
  const std::byte* from[Capacity];
};
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace framecast::engine::cuda
