#include <atomic>
#include <cstring>

#include "standin/state.hpp"
#include "support/guarded.hpp"

#ifdef FRAMECAST_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

// ThreadSanitizer's, and null without it.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" [[gnu::weak]] void AnnotateIgnoreReadsBegin(const char* file, int line);
extern "C" [[gnu::weak]] void AnnotateIgnoreReadsEnd(const char* file, int line);
// NOLINTEND(readability-identifier-naming)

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

void remote_dma(void* to, const void* from, std::size_t bytes, bool gpu) {
  const bool unwatched = card->reads_may_tear && AnnotateIgnoreReadsBegin != nullptr;
  if (unwatched) AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
  if (!gpu && bytes == sizeof(std::uint64_t) && reinterpret_cast<std::uintptr_t>(from) % bytes == 0) {
    // A card reads an aligned word in one access.
    const std::atomic_ref word(*static_cast<std::uint64_t*>(const_cast<void*>(from)));
    const std::uint64_t value = word.load(std::memory_order_relaxed);
    std::memcpy(to, &value, sizeof value);
  } else {
    dma(to, from, bytes, gpu);
  }
  if (unwatched) AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
}

}  // namespace framecast::test::standin
