#include "engine/cuda/placer.hpp"

#include <algorithm>
#include <array>

FRAMECAST_EMBED(framecast_place_image, FRAMECAST_PLACE_IMAGE);

namespace framecast::engine::cuda {
namespace {

void launch_runs(CUfunction kernel, std::span<const Move> moves, CUstream stream) {
  Runs runs{};
  std::uint32_t tiles = 0;
  for (const Move& move : moves) {
    runs.first_tile[runs.count] = tiles;
    runs.bytes[runs.count] = static_cast<std::uint32_t>(move.bytes);
    runs.to[runs.count] = move.to;
    runs.from[runs.count] = move.from;
    ++runs.count;
    tiles += static_cast<std::uint32_t>(divide_up(move.bytes, kTileBytes));
  }
  void* argument = &runs;
  check(driver().cuLaunchKernel(kernel, tiles, 1, 1, kPlaceThreads, 1, 1, 0, stream, &argument, nullptr),
        "launch the placement kernel");
}

// Returns the moves that the table had no room for.
std::span<const Move> launch_pieces(CUfunction kernel, std::span<const Move> moves, std::span<Piece> table,
                                    CUstream stream) {
  unsigned count = 0;
  for (; !moves.empty(); moves = moves.subspan(1)) {
    const Move& move = moves.front();
    if (move.bytes > (table.size() - count) * kPieceBytes ||
        address_of(move.to + move.bytes) >> Piece::kSizeShift != 0)
      break;
    for (std::size_t offset = 0; offset < move.bytes; offset += kPieceBytes) {
      const std::uint64_t bytes = std::min<std::size_t>(move.bytes - offset, kPieceBytes);
      table[count++] = {bytes << Piece::kSizeShift | address_of(move.to + offset), move.from + offset};
    }
  }
  if (count == 0) return moves;
  const Piece* pieces = table.data();
  std::array<void*, 2> arguments{static_cast<void*>(&pieces), &count};
  const auto blocks = static_cast<unsigned>(divide_up(count, kPiecesPerBlock));
  check(driver().cuLaunchKernel(kernel, blocks, 1, 1, kPlaceThreads, 1, 1, 0, stream, arguments.data(),
                                nullptr),
        "launch the placement kernel");
  return moves;
}

}  // namespace

Placer::Placer(const Context& context)
    : module_(context, &framecast_place_image),
      runs_(module_.kernel("framecast_place_runs")),
      pieces_(module_.kernel("framecast_place_pieces")) {}

void Placer::launch(std::span<const Move> moves, std::span<Piece> table, CUstream stream) const {
  if (moves.size() > kMaxRuns) moves = launch_pieces(pieces_, moves, table, stream);
  while (!moves.empty()) {
    const std::size_t count = std::min<std::size_t>(moves.size(), kMaxRuns);
    launch_runs(runs_, moves.first(count), stream);
    moves = moves.subspan(count);
  }
}

}  // namespace framecast::engine::cuda
