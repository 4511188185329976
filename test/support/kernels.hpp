#pragma once

#include <cstddef>
#include <cstdint>

#include "framecast/core/memory.hpp"

/// Kernels as a user would write them, launched through the CUDA runtime.
namespace framecast::test {

void launch_copy(void* to, const void* from, std::size_t bytes, CudaStream stream);
/// Adds to `failures` if the ranges differ.
void launch_compare(const void* a, const void* b, std::size_t bytes, unsigned* failures, CudaStream stream);
void launch_dawdle(std::uint32_t milliseconds, CudaStream stream);

}  // namespace framecast::test
