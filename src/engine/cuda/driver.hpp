#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

#include "engine/device.hpp"

namespace framecast::engine::cuda {

// clang-format off
#define FRAMECAST_CUDA_CALLS(X) \
  X(cuCtxGetStreamPriorityRange) X(cuCtxPopCurrent) X(cuCtxPushCurrent) X(cuDeviceGet) \
  X(cuDeviceGetAttribute) X(cuDeviceGetCount) X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxRetain) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventQuery) X(cuEventRecord) X(cuEventSynchronize) \
  X(cuFlushGPUDirectRDMAWrites) X(cuGetErrorString) X(cuInit) X(cuLaunchKernel) X(cuMemAddressFree) \
  X(cuMemAddressReserve) X(cuMemCreate) X(cuMemFreeHost) X(cuMemGetAllocationGranularity) \
  X(cuMemGetHandleForAddressRange) X(cuMemHostAlloc) X(cuMemMap) X(cuMemRelease) X(cuMemSetAccess) \
  X(cuMemUnmap) X(cuMemcpyAsync) X(cuModuleGetFunction) X(cuModuleLoadData) X(cuModuleUnload) \
  X(cuPointerGetAttributes) X(cuStreamCreateWithPriority) X(cuStreamDestroy) X(cuStreamGetCtx) \
  X(cuStreamSynchronize) X(cuThreadExchangeStreamCaptureMode) X(cuDeviceGetUuid_v2) X(cuMemHostRegister) \
  X(cuMemHostUnregister) X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle) \
  X(cuStreamQuery) X(cuStreamWaitEvent) X(cuDeviceGetName) X(cuDeviceGetPCIBusId) X(cuDriverGetVersion) \
  X(cuCtxGetCurrent) X(cuMemcpy2DAsync) X(cuStreamIsCapturing) X(cuStreamWaitValue32) X(cuStreamWriteValue32) \
  X(cuStreamBatchMemOp) X(cuStreamGetId) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy) \
  X(cuGraphInstantiateWithFlags) X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphGetNodes) \
  X(cuMemsetD8Async)
// clang-format on

/// The driver's entry points, loaded at run time so that one build also runs where there is no GPU.
struct Driver {
#define FRAMECAST_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  FRAMECAST_CUDA_CALLS(FRAMECAST_DECLARE)
#undef FRAMECAST_DECLARE
};

/// Loads and initialises the driver on first use. Throws `unavailable` if it cannot.
const Driver& driver();

/// Throws "cannot <action>: <the driver's reason>" unless `result` is success.
void check(CUresult result, std::string_view action);

/// The GPU's UUID, or its MIG instance's, in hexadecimal.
std::string uuid_of(int ordinal);

Gpu describe_gpu(int ordinal);

inline CUdeviceptr address_of(const std::byte* data) {
  return reinterpret_cast<CUdeviceptr>(data);
}

/// A share in one GPU's primary context, the one that the CUDA runtime uses.
class Context : Immovable {
 public:
  explicit Context(int ordinal);
  ~Context();

  [[nodiscard]] int ordinal() const { return ordinal_; }
  /// Zero if the driver does not know the attribute.
  [[nodiscard]] int attribute(CUdevice_attribute which) const;
  /// Throws if `stream` belongs to another context.
  void check_stream(CUstream stream) const;

  [[nodiscard]] std::uint64_t id_of(CUstream stream) const;
  /// Whether it runs under MPS. Drivers before CUDA 12.3 do not say.
  [[nodiscard]] bool under_mps() const;

  /// False too if it is capturing a graph or the GPU has faulted, which a fence then reports.
  [[nodiscard]] bool idle(CUstream stream) const;

  /// Whether it is this thread's context already.
  [[nodiscard]] bool current() const {
    CUcontext context = nullptr;
    return driver().cuCtxGetCurrent(&context) == CUDA_SUCCESS && context == context_;
  }

  /// Makes the context current on this thread, and afterwards restores the caller's. Meanwhile calls are
  /// exempt from graph captures elsewhere in the process, which would otherwise fail them and be ruined.
  class Scope : Immovable {
   public:
    explicit Scope(const Context& context) {
      driver().cuCtxPushCurrent(context.context_);
      driver().cuThreadExchangeStreamCaptureMode(&mode_);
    }
    ~Scope() {
      driver().cuThreadExchangeStreamCaptureMode(&mode_);
      driver().cuCtxPopCurrent(nullptr);
    }

   private:
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

 private:
  int ordinal_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

}  // namespace framecast::engine::cuda
