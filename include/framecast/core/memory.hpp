#pragma once

#include <cstdint>

struct CUgraphExec_st;
struct CUstream_st;

namespace framecast {

/// A `cudaStream_t` or `CUstream` of the GPU's primary context. Null is the legacy default stream.
using CudaStream = CUstream_st*;
/// A `cudaGraphExec_t` or `CUgraphExec`.
using CudaGraph = CUgraphExec_st*;

/// Where payloads live.
struct Memory {
  /// See the functions of the same names.
  enum class Kind : std::uint8_t { host, pinned, cuda };

  Kind kind = Kind::host;
  int device = 0;  ///< The GPU that holds the memory or, for pinned memory, whose streams use it.

  /// Ordinary memory. Needs no GPU and takes no CUDA stream.
  static constexpr Memory host() { return {}; }
  /// Host memory that the CPU and a GPU can both reach.
  static constexpr Memory pinned(int device = 0) { return {Kind::pinned, device}; }
  /// A GPU's own memory.
  static constexpr Memory cuda(int device = 0) { return {Kind::cuda, device}; }

  bool operator==(const Memory&) const = default;
};

/// How many GPUs Framecast can use: zero without a driver, or in a build without CUDA. Thread-safe.
int cuda_device_count();

}  // namespace framecast
