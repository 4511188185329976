#include "support/worker.hpp"

#include <atomic>
#include <cstring>
#include <random>

#include "engine/fail.hpp"
#include "engine/host_device.hpp"
#include "support/guarded.hpp"

namespace framecast::test {
namespace {

constexpr Memory kGuarded = Memory::cuda(1000);

class CpuWorker final : public Worker {
 public:
  CpuWorker(bool guarded, ConstBytes reference)
      : reference_(reference), stream_(guarded ? std::make_unique<StandInStream>() : nullptr) {}

  [[nodiscard]] CudaStream stream() override { return stream_ ? stream_->handle() : nullptr; }

  void write(void* to, std::size_t offset, std::size_t bytes) override {
    if (bytes > 0) run([=, this] { std::memcpy(unguard(to), &reference_[offset], bytes); });
  }

  void check(const void* data, std::size_t offset, std::size_t bytes) override {
    if (bytes > 0)
      run([=, this] { failures_ += std::memcmp(unguard(data), &reference_[offset], bytes) != 0 ? 1 : 0; });
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) run([=] { std::memcpy(unguard(to), unguard(from), bytes); });
  }

  void dawdle(std::chrono::milliseconds time) override {
    run([time] { std::this_thread::sleep_for(time); });
  }

  std::uint64_t failures() override {
    if (stream_) stream_->synchronize();
    return failures_;
  }

  engine::Buffer allocate(std::size_t bytes) override {
    return stream_ ? open_guarded_device()->allocate(bytes) : engine::allocate_host(bytes);
  }

 private:
  template <class Work>
  void run(const Work& work) {
    if (stream_) {
      stream_->enqueue(work);
    } else {
      work();
    }
  }

  ConstBytes reference_;
  std::atomic<std::uint64_t> failures_ = 0;
  std::unique_ptr<StandInStream> stream_;
};

}  // namespace

std::unique_ptr<Worker> make_worker(const std::string& kind, ConstBytes reference) {
  if (kind == "host" || kind == "guarded") return std::make_unique<CpuWorker>(kind == "guarded", reference);
#ifdef FRAMECAST_HAS_CUDA
  return make_cuda_worker(kind == "pinned", reference);
#else
  engine::fail(ErrorCode::unavailable, "this build has no CUDA");
#endif
}

Memory memory_of(const std::string& kind) {
  if (kind == "guarded") return kGuarded;
  if (kind == "pinned") return Memory::pinned();
  return kind == "cuda" ? Memory::cuda() : Memory::host();
}

std::shared_ptr<engine::Device> open_test_device(Memory memory) {
  return memory == kGuarded ? open_guarded_device() : engine::open_device(memory);
}

std::vector<std::byte> random_bytes(std::size_t size, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::byte> bytes(size);
  for (std::size_t at = 0; at < size; at += sizeof(std::uint64_t)) {
    const std::uint64_t word = random();
    std::memcpy(&bytes[at], &word, std::min(sizeof word, size - at));
  }
  return bytes;
}

}  // namespace framecast::test
