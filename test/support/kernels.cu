#include "support/kernels.hpp"

namespace framecast::test {
namespace {

constexpr unsigned kThreads = 256;
constexpr unsigned kBlocks = 128;
constexpr std::size_t kStride = std::size_t{kThreads} * kBlocks;

__global__ void copy(unsigned char* to, const unsigned char* from, std::size_t bytes) {
  for (std::size_t i = blockIdx.x * kThreads + threadIdx.x; i < bytes; i += kStride) to[i] = from[i];
}

__global__ void compare(const unsigned char* a, const unsigned char* b, std::size_t bytes,
                        unsigned* failures) {
  bool differs = false;
  for (std::size_t i = blockIdx.x * kThreads + threadIdx.x; i < bytes; i += kStride) differs |= a[i] != b[i];
  if (differs) atomicAdd(failures, 1U);
}

__global__ void dawdle(std::uint32_t milliseconds) {
  // One call may sleep anything up to twice what it asks, so many short ones keep nearer the total.
  for (std::uint32_t i = 0; i < 10 * milliseconds; ++i) __nanosleep(100'000);
}

}  // namespace

void launch_copy(void* to, const void* from, std::size_t bytes, CudaStream stream) {
  copy<<<kBlocks, kThreads, 0, stream>>>(static_cast<unsigned char*>(to),
                                         static_cast<const unsigned char*>(from), bytes);
}

void launch_compare(const void* a, const void* b, std::size_t bytes, unsigned* failures, CudaStream stream) {
  compare<<<kBlocks, kThreads, 0, stream>>>(static_cast<const unsigned char*>(a),
                                            static_cast<const unsigned char*>(b), bytes, failures);
}

void launch_dawdle(std::uint32_t milliseconds, CudaStream stream) {
  dawdle<<<1, 1, 0, stream>>>(milliseconds);
}

}  // namespace framecast::test
