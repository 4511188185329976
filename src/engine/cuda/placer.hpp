#pragma once

#include "engine/cuda/driver.hpp"
#include "engine/device.hpp"

namespace framecast::engine::cuda {

/// The placement kernel, loaded into one context.
class Placer : Immovable {
 public:
  explicit Placer(const Context& context);
  ~Placer();

  /// Queues the moves, each under 4 GiB and not empty. The context must be current.
  void launch(std::span<const Move> moves, CUstream stream) const;

 private:
  const Context& context_;
  CUmodule module_ = nullptr;
  CUfunction few_ = nullptr;
  CUfunction many_ = nullptr;
};

}  // namespace framecast::engine::cuda
