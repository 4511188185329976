#pragma once

#include "engine/cuda/driver.hpp"
#include "engine/cuda/place.cuh"
#include "engine/device.hpp"

namespace framecast::engine::cuda {

/// The placement kernels, loaded into one context.
class Placer : Immovable {
 public:
  explicit Placer(const Context& context);
  ~Placer();

  /// Queues the moves, each under 4 GiB and not empty. `table` is pinned memory that the kernels may use
  /// until they finish. The context must be current.
  void launch(std::span<const Move> moves, std::span<Piece> table, CUstream stream) const;

 private:
  const Context& context_;
  CUmodule module_ = nullptr;
  CUfunction runs_ = nullptr;
  CUfunction pieces_ = nullptr;
};

}  // namespace framecast::engine::cuda
