#include <cuda_runtime_api.h>

#include "engine/fail.hpp"
#include "support/kernels.hpp"
#include "support/worker.hpp"

namespace framecast::test {
namespace {

void succeed(cudaError_t error) {
  if (error != cudaSuccess) engine::fail(ErrorCode::system, "CUDA: {}", cudaGetErrorString(error));
}

engine::Buffer allocate_with_runtime(std::size_t bytes, bool pinned) {
  void* data = nullptr;
  succeed(pinned ? cudaMallocHost(&data, bytes) : cudaMalloc(&data, bytes));
  return {{static_cast<std::byte*>(data), bytes}, pinned ? cudaFreeHost : cudaFree};
}

class CudaWorker final : public Worker {
 public:
  CudaWorker(bool pinned, ConstBytes reference)
      : pinned_(pinned),
        reference_(allocate_with_runtime(reference.size() + 1, false)),
        failures_(allocate_with_runtime(sizeof(unsigned), false)) {
    succeed(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    succeed(
        cudaMemcpyAsync(reference_.data(), reference.data(), reference.size(), cudaMemcpyDefault, stream_));
    succeed(cudaMemsetAsync(failures_.data(), 0, sizeof(unsigned), stream_));
    // The runtime loads a kernel at its first launch, and may wait for running ones to do so.
    write(reference_.data(), 0, 0);
    check(reference_.data(), 0, 0);
    dawdle({});
    succeed(cudaStreamSynchronize(stream_));
  }

  ~CudaWorker() override { cudaStreamDestroy(stream_); }

  [[nodiscard]] CudaStream stream() override { return stream_; }
  std::size_t gpu_bytes_in_use() override {
    std::size_t unused = 0;
    std::size_t total = 0;
    succeed(cudaMemGetInfo(&unused, &total));
    return total - unused;
  }

  engine::Buffer allocate(std::size_t bytes) override { return allocate_with_runtime(bytes, pinned_); }

  void write(void* to, std::size_t offset, std::size_t bytes) override {
    copy(to, reference_.data() + offset, bytes);
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    launch_copy(to, from, bytes, stream_);
    succeed(cudaGetLastError());
  }

  void check(const void* data, std::size_t offset, std::size_t bytes) override {
    launch_compare(data, reference_.data() + offset, bytes, reinterpret_cast<unsigned*>(failures_.data()),
                   stream_);
    succeed(cudaGetLastError());
  }

  void dawdle(std::chrono::milliseconds time) override {
    launch_dawdle(static_cast<std::uint32_t>(time.count()), stream_);
    succeed(cudaGetLastError());
  }

  std::uint64_t failures() override {
    unsigned count = 0;
    succeed(cudaMemcpyAsync(&count, failures_.data(), sizeof count, cudaMemcpyDefault, stream_));
    succeed(cudaStreamSynchronize(stream_));
    return count;
  }

 private:
  bool pinned_;
  engine::Buffer reference_;
  engine::Buffer failures_;
  cudaStream_t stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Worker> make_cuda_worker(bool pinned, ConstBytes reference) {
  return std::make_unique<CudaWorker>(pinned, reference);
}

}  // namespace framecast::test
