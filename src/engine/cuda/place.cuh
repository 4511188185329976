#pragma once

// What the placement kernels and the code that launches them agree on.

#include <cstddef>
#include <cstdint>

namespace framecast::engine::cuda {

constexpr unsigned kPlaceThreads = 256;

/// Fragments that came mostly in order make a few long runs. Those travel in the launch's own arguments,
/// so the kernel never waits on the bus to learn its work. Each block copies one tile of one run.
constexpr unsigned kMaxRuns = 64;
constexpr unsigned kTileBytes = 8192;

// NOLINTBEGIN(modernize-avoid-c-arrays): device code cannot call std::array's members.
struct Runs {
  std::uint32_t count;
  std::uint32_t first_tile[kMaxRuns];
  std::uint32_t bytes[kMaxRuns];
  std::byte* to[kMaxRuns];
  const std::byte* from[kMaxRuns];
};
// NOLINTEND(modernize-avoid-c-arrays)

/// Scattered fragments are too many for that, and are listed in pinned memory. Each warp copies one piece.
constexpr unsigned kPieceBytes = 4096;
constexpr unsigned kPiecesPerBlock = kPlaceThreads / 32;

/// The size shares a word with an address, which needs fewer than 50 bits, so that a block's pieces cross the
/// bus in one 128-byte read.
struct alignas(16) Piece {
  static constexpr unsigned kSizeShift = 50;

  std::uint64_t size_and_to;
  const std::byte* from;
};

}  // namespace framecast::engine::cuda
