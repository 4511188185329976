#pragma once

#include "engine/cuda/module.hpp"
#include "engine/cuda/place.cuh"
#include "engine/device.hpp"

namespace framecast::engine::cuda {

/// The placement kernels, loaded into one context.
class Placer : Immovable {
 public:
  explicit Placer(const Context& context);

  /// Queues the moves, each under 4 GiB and not empty. `table` is pinned memory that the kernels may use
  /// until they finish. The context must be current.
  void launch(std::span<const Move> moves, std::span<Piece> table, CUstream stream) const;

 private:
  Module module_;
  CUfunction runs_;
  CUfunction pieces_;
};

}  // namespace framecast::engine::cuda
