#include <cstring>

#include "standin/state.hpp"
#include "support/guarded.hpp"

#ifdef FRAMECAST_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace framecast::test::standin {

bool on_gpu(const void* address) {
#ifdef FRAMECAST_HAS_CUDA
  cudaPointerAttributes attributes{};
  if (cuda_device_count() > 0 && cudaPointerGetAttributes(&attributes, address) == cudaSuccess &&
      attributes.type == cudaMemoryTypeDevice) {
    return true;
  }
#endif
  return is_guarded(address);
}

void dma(void* to, const void* from, std::size_t bytes, [[maybe_unused]] bool gpu) {
#ifdef FRAMECAST_HAS_CUDA
  if (gpu && !is_guarded(to) && !is_guarded(from)) {
    static cudaStream_t stream = nullptr;
    if (stream == nullptr) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    if (cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream) != cudaSuccess ||
        cudaStreamSynchronize(stream) != cudaSuccess) {
      card->broke("the copy engine failed");
    }
    return;
  }
#endif
  std::memcpy(unguard(to), unguard(from), bytes);
}

}  // namespace framecast::test::standin
