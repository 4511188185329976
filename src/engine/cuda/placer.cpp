#include "engine/cuda/placer.hpp"

#include <algorithm>

#include "engine/cuda/place.cuh"

// place.cu as nvcc compiled it. Loading it through the driver keeps the CUDA runtime out of the library.
asm(".pushsection .rodata\n.balign 16\nframecast_place_image:\n.incbin \"" FRAMECAST_PLACE_IMAGE
    "\"\n.popsection");
extern "C" [[gnu::visibility("hidden")]] const char framecast_place_image;

namespace framecast::engine::cuda {
namespace {

template <unsigned Capacity>
void launch_runs(CUfunction kernel, std::span<const Move> moves, CUstream stream) {
  Runs<Capacity> runs{};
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

}  // namespace

Placer::Placer(const Context& context) : context_(context) {
  const Context::Scope scope(context_);
  check(driver().cuModuleLoadData(&module_, &framecast_place_image), "load the placement kernel");
  check(driver().cuModuleGetFunction(&few_, module_, "framecast_place_few"), "find the placement kernel");
  check(driver().cuModuleGetFunction(&many_, module_, "framecast_place_many"), "find the placement kernel");
}

Placer::~Placer() {
  const Context::Scope scope(context_);
  driver().cuModuleUnload(module_);
}

void Placer::launch(std::span<const Move> moves, CUstream stream) const {
  while (moves.size() > kFewRuns) {
    const std::size_t count = std::min<std::size_t>(moves.size(), kManyRuns);
    launch_runs<kManyRuns>(many_, moves.first(count), stream);
    moves = moves.subspan(count);
  }
  if (!moves.empty()) launch_runs<kFewRuns>(few_, moves, stream);
}

}  // namespace framecast::engine::cuda
