#pragma once

#include <cstddef>
#include <cstdint>

#include "framecast/resident.hpp"

/// Kernels as a user would write them, launched through the CUDA runtime.
namespace framecast::test {

void launch_copy(void* to, const void* from, std::size_t bytes, CudaStream stream);
/// Adds to `failures` if the ranges differ.
void launch_compare(const void* a, const void* b, std::size_t bytes, unsigned* failures, CudaStream stream);
void launch_dawdle(std::uint32_t milliseconds, CudaStream stream);

/// To load a kernel while a resident one runs would wait for that.
void load_resident_copy();
/// Copies each frame of the input to the output, and says that it has `more` bytes than it does.
void launch_resident_copy(const Resident& resident, CudaStream stream, std::size_t more = 0);

}  // namespace framecast::test
