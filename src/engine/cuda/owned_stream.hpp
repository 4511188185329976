#pragma once

#include "engine/cuda/driver.hpp"

namespace framecast::engine::cuda {

/// A stream of the highest priority, which is not ordered with the default stream.
class OwnedStream : Immovable {
 public:
  explicit OwnedStream(const Context& context) : context_(context) {
    const Context::Scope scope(context);
    int lowest = 0;
    int highest = 0;
    check(driver().cuCtxGetStreamPriorityRange(&lowest, &highest), "read CUDA stream priorities");
    check(driver().cuStreamCreateWithPriority(&stream_, CU_STREAM_NON_BLOCKING, highest),
          "create a CUDA stream");
  }
  ~OwnedStream() {
    const Context::Scope scope(context_);
    driver().cuStreamDestroy(stream_);
  }

  operator CUstream() const { return stream_; }  // NOLINT(*-explicit-*): the driver's calls take it.

 private:
  const Context& context_;
  CUstream stream_ = nullptr;
};

}  // namespace framecast::engine::cuda
