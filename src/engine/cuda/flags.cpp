#include "engine/cuda/flags.hpp"

#include <bit>
#include <thread>

#include "engine/cuda/allocate.hpp"
#include "engine/fail.hpp"

namespace framecast::engine::cuda {
namespace {

constexpr std::size_t kFewestFlags = 1024;
// A GPU that has faulted writes no flag, so the driver is asked after so many looks in vain.
constexpr unsigned kLooksPerInquiry = 256;

}  // namespace

class Flags::FlagFences final : public Fences {
 public:
  FlagFences(Flags& owner, std::span<Flag> flags, std::size_t count)
      : owner_(owner), flags_(flags), wanted_(count), streams_(count) {
    for (Flag& flag : flags_) flag.store(0, std::memory_order_relaxed);
  }

  ~FlagFences() override try {
    for (std::size_t fence = 0; fence < wanted_.size(); ++fence) {
      while (!passed(fence)) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    const std::lock_guard lock(owner_.mutex_);
    owner_.unused_.emplace(flags_.size(), flags_.data());
  } catch (const std::exception&) {
    return;  // After a fault no work runs, so there is none to wait for.
  }

  void record(std::size_t fence, CudaStream stream) override {
    std::optional<Context::Scope> scope;  // None of these calls disturbs a capture on another stream.
    if (!owner_.context_.current()) scope.emplace(owner_.context_);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    check(driver().cuStreamIsCapturing(stream, &capture), "order a frame on the CUDA stream");
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
      fail(ErrorCode::invalid_argument, "cannot order a frame on a CUDA stream that is capturing a graph");
    const auto flag = reinterpret_cast<CUdeviceptr>(&flags_[fence]);
    // The last write may be unfinished after a `publish` that threw, and this one must not pass it.
    const bool same = std::exchange(streams_[fence], stream) == stream && stream != CU_STREAM_PER_THREAD;
    if (!same && flags_[fence] != wanted_[fence]) {
      check(driver().cuStreamWaitValue32(stream, flag, wanted_[fence], CU_STREAM_WAIT_VALUE_EQ),
            "order one CUDA stream after another");
    }
    check(driver().cuStreamWriteValue32(stream, flag, wanted_[fence] + 1, CU_STREAM_WRITE_VALUE_DEFAULT),
          "order a frame on the CUDA stream");
    ++wanted_[fence];
  }

  bool passed(std::size_t fence) override {
    if (flags_[fence].load(std::memory_order_acquire) == wanted_[fence]) return true;
    if (looks_.fetch_add(1, std::memory_order_relaxed) % kLooksPerInquiry == kLooksPerInquiry - 1) {
      const Context::Scope scope(owner_.context_);
      check(driver().cuStreamQuery(owner_.idle_), "finish work on the GPU");
    }
    return false;
  }

 private:
  Flags& owner_;
  std::span<Flag> flags_;
  std::vector<std::uint32_t> wanted_;
  std::vector<CudaStream> streams_;
  alignas(64) std::atomic<unsigned> looks_ = 0;
};

Flags::Flags(const Context& context) : context_(context), idle_(create_stream(context)) {}

Flags::~Flags() {
  const Context::Scope scope(context_);
  driver().cuStreamDestroy(idle_);
}

std::unique_ptr<Fences> Flags::fences(std::size_t count) {
  const std::size_t size = std::bit_ceil(std::max(count, kFewestFlags));
  const std::lock_guard lock(mutex_);
  const auto unused = unused_.extract(size);
  Flag* flags = unused.empty()
                    ? reinterpret_cast<Flag*>(
                          blocks_.emplace_back(allocate_pinned(context_, size * sizeof(Flag))).data())
                    : unused.mapped();
  return std::make_unique<FlagFences>(*this, std::span(flags, size), count);
}

}  // namespace framecast::engine::cuda
