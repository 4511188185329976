#pragma once

#include "framecast/core/resident_link.hpp"
#include "framecast/publisher.hpp"
#include "framecast/subscriber.hpp"

namespace framecast {

namespace pipeline {
class ResidentCore;
}

/// Serves one launch of a kernel that stays on the GPU, and takes and publishes frames through
/// framecast/device.cuh. Between two such kernels, a frame waits for no CPU. A thread of this object's
/// follows behind, keeps the accounts, and serves subscribers of every other kind. The input's losses are
/// passed on, but not its markers or its end.
///
/// One thread at a time, but for `stop`.
class Resident {
 public:
  /// Both are in the memory of one GPU, and outlive it. Either may be null. Until `wait` has succeeded or
  /// failed, nothing else may take the input's frames or publish the output's.
  struct Ends {
    Subscriber* input = nullptr;  ///< It has joined one publisher, by `local`, and is not early.
    Publisher* output = nullptr;  ///< Its window is not adopted.
  };

  /// Launch the kernel on `stream`, which outlives this. Throws if an end's peer is another process on the
  /// same GPU, unless both run under MPS.
  Resident(const Ends& ends, CudaStream stream);
  Resident(Resident&& other) noexcept;
  Resident& operator=(Resident&& other) noexcept;
  /// Stops the kernel, and blocks until it has returned.
  ~Resident();

  /// The kernel's argument for its `DeviceFeed`. Throws if there is no input.
  [[nodiscard]] detail::Feed feed() const;
  /// The kernel's argument for its `DeviceWindow`. Throws if there is no output.
  [[nodiscard]] detail::Window window() const;

  /// Has the kernel's `next` and `acquire` give nothing from now on. Never blocks.
  void stop();
  /// After the launch: waits until the kernel has returned, and its frames are published. The outcome is
  /// `failed` if an end has. A lossless input gives the frames that the kernel has not released again.
  Result<> wait(Timeout timeout);

 private:
  std::unique_ptr<pipeline::ResidentCore> core_;
};

}  // namespace framecast
