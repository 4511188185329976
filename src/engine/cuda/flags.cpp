#include "engine/cuda/flags.hpp"

#include <array>
#include <bit>
#include <thread>

#include "engine/cuda/allocate.hpp"
#include "engine/fail.hpp"

namespace framecast::engine::cuda {
namespace {

constexpr std::size_t kLeastBlockBytes = 4096;
// A GPU that has faulted writes no flag, so the driver is asked after so many looks in vain.
constexpr unsigned kLooksPerInquiry = 256;

// The operation would go into the graph, and happen at each replay or never.
void refuse_capture(CudaStream stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(stream, &capture), "order a frame on the CUDA stream");
  if (capture == CU_STREAM_CAPTURE_STATUS_NONE) return;
  fail(ErrorCode::invalid_argument,
       "cannot order a frame on a CUDA stream that is capturing a graph; use run_as_graph, or a Graph");
}

}  // namespace

class Flags::FlagFences final : public Fences {
 public:
  FlagFences(Flags& owner, std::size_t count)
      : owner_(owner),
        memory_(owner.allocate(count * sizeof(Flag))),
        flags_(reinterpret_cast<Flag*>(memory_.data()), count),
        wanted_(count),
        streams_(count) {}

  ~FlagFences() override try {
    for (std::size_t fence = 0; fence < wanted_.size(); ++fence) {
      while (!passed(fence)) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  } catch (const std::exception&) {
    return;  // After a fault no work runs, so there is none to wait for.
  }

  Signal prepare(std::size_t fence, CudaStream stream) override {
    // The last write may be unfinished after a `publish` that threw, and this one must not pass it.
    const bool same = streams_[fence] == stream && stream != CU_STREAM_PER_THREAD;
    if (!same && flags_[fence] != wanted_[fence]) owner_.wait_for({&flags_[fence], wanted_[fence]}, stream);
    streams_[fence] = stream;
    return {&flags_[fence], wanted_[fence] + 1};
  }
  void commit(std::size_t fence) override { ++wanted_[fence]; }

  bool passed(std::size_t fence) override {
    if (flags_[fence].load(std::memory_order_acquire) == wanted_[fence]) return true;
    if (looks_.fetch_add(1, std::memory_order_relaxed) % kLooksPerInquiry == kLooksPerInquiry - 1)
      owner_.check_health();
    return false;
  }

 private:
  Flags& owner_;
  Buffer memory_;
  std::span<Flag> flags_;
  std::vector<std::uint32_t> wanted_;
  std::vector<CudaStream> streams_;
  alignas(64) std::atomic<unsigned> looks_ = 0;
};

Flags::Flags(const Context& context) : context_(context), idle_(context) {}

void Flags::raise(std::span<const Signal> signals, CudaStream stream) const {
  std::optional<Context::Scope> scope;  // None of these calls disturbs a capture on another stream.
  if (!context_.current()) scope.emplace(context_);
  refuse_capture(stream);
  std::array<CUstreamBatchMemOpParams, kMaxSignals> writes;
  for (std::size_t place = 0; place < signals.size(); ++place) {
    auto& write = writes.at(place).writeValue = {};
    write.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
    write.address = reinterpret_cast<CUdeviceptr>(signals[place].word);
    write.value = signals[place].value;
  }
  check(driver().cuStreamBatchMemOp(stream, static_cast<unsigned>(signals.size()), writes.data(), 0),
        "order a frame on the CUDA stream");
}

void Flags::wait_for(const Signal& signal, CudaStream stream) const {
  std::optional<Context::Scope> scope;
  if (!context_.current()) scope.emplace(context_);
  refuse_capture(stream);
  check(driver().cuStreamWaitValue32(stream, reinterpret_cast<CUdeviceptr>(signal.word), signal.value,
                                     CU_STREAM_WAIT_VALUE_GEQ),
        "order one CUDA stream after another");
}

void Flags::check_health() const {
  const Context::Scope scope(context_);
  check(driver().cuStreamQuery(idle_), "finish work on the GPU");
}

std::unique_ptr<Fences> Flags::fences(std::size_t count) {
  return std::make_unique<FlagFences>(*this, count);
}

Buffer Flags::allocate(std::size_t bytes) {
  const std::size_t size = std::bit_ceil(std::max(bytes, kLeastBlockBytes));
  const std::lock_guard lock(mutex_);
  const auto unused = unused_.extract(size);
  std::byte* block =
      unused.empty() ? blocks_.emplace_back(allocate_pinned(context_, size)).data() : unused.mapped();
  std::fill_n(block, bytes, std::byte());
  return {{block, bytes}, [this, size](std::byte* start) {
            const std::lock_guard inner(mutex_);
            unused_.emplace(size, start);
          }};
}

Flags::Flag& Flags::lasting_word() {
  const std::lock_guard lock(mutex_);
  if (lasting_.empty()) {
    std::byte* block = blocks_.emplace_back(allocate_pinned(context_, kLeastBlockBytes)).data();
    lasting_ = {reinterpret_cast<Flag*>(block), kLeastBlockBytes / sizeof(Flag)};
  }
  Flag& word = std::exchange(lasting_, lasting_.subspan(1)).front();
  word = 0;
  return word;
}

}  // namespace framecast::engine::cuda
