#include "engine/cuda/gates.hpp"

#include <array>

#include "engine/cuda/allocate.hpp"
#include "engine/cuda/gate.cuh"
#include "engine/fail.hpp"

FRAMECAST_EMBED(framecast_gate_image, FRAMECAST_GATE_IMAGE);

namespace framecast::engine::cuda {
namespace {

static_assert(kGateWaits == Gates::kMaxWaits && kGateSignals == kMaxSignals);
constexpr std::size_t kAlignment = 256;
constexpr std::size_t kCopyBytesPerBlock = 8192;

std::uint32_t* plain(Signal::Word* word) {
  return reinterpret_cast<std::uint32_t*>(word);
}

class KernelGates final : public Gates {
 public:
  KernelGates(const Context& context, const Module& kernels, Flags& flags, std::size_t input_bytes,
              std::size_t output_bytes)
      : context_(context),
        entry_(kernels.kernel("framecast_gate_entry")),
        copy_(kernels.kernel("framecast_gate_copy")),
        exit_(kernels.kernel("framecast_gate_exit")),
        input_bytes_(input_bytes),
        output_bytes_(output_bytes),
        memory_(allocate_gpu(context, output_at() + output_bytes)),
        passes_(flags.allocate((kGatePasses + 1) * sizeof(GatePass))),
        failure_(flags.lasting_word()),
        own_stream_(context) {
    const Context::Scope scope(context_);
    check(driver().cuMemsetD8Async(address_of(memory_.data()), 0, memory_.bytes().size(), own_stream_),
          "clear a graph's buffers");
    check(driver().cuStreamSynchronize(own_stream_), "clear a graph's buffers");
  }

  ~KernelGates() override {
    const Context::Scope scope(context_);
    if (launched_ > 0) driver().cuStreamSynchronize(launched_on_);
    if (graph_ != nullptr) driver().cuGraphExecDestroy(graph_);
  }

  [[nodiscard]] std::byte* input() const override { return memory_.data() + kInputAt; }
  [[nodiscard]] std::byte* output() const override { return memory_.data() + output_at(); }
  [[nodiscard]] const Signal::Word& failure() const override { return failure_; }
  [[nodiscard]] bool has_room() const override { return launched_ - finished() < kGatePasses; }

  void add_entry(CudaStream stream) override {
    add(entry_, 1, true, stream);
    if (input_bytes_ > kGateCopyBytes) add(copy_, divide_up(input_bytes_, kCopyBytesPerBlock), true, stream);
  }

  void add_exit(CudaStream stream) override {
    if (output_bytes_ > kGateCopyBytes)
      add(copy_, divide_up(output_bytes_, kCopyBytesPerBlock), false, stream);
    add(exit_, 1, false, stream);
  }

  CudaGraph capture(CudaStream stream, const std::function<void(CudaStream)>& work) override {
    constexpr const char* kAction = "capture the work as a CUDA graph";
    if (stream == nullptr || stream == CU_STREAM_LEGACY) stream = own_stream_;
    const Context::Scope scope(context_);
    check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), kAction);
    std::exception_ptr thrown;
    try {
      add_entry(stream);
      work(stream);
      add_exit(stream);
    } catch (...) {
      thrown = std::current_exception();
    }
    CUgraph graph = nullptr;
    const CUresult ended = driver().cuStreamEndCapture(stream, &graph);
    const std::unique_ptr<CUgraph_st, CUresult (*)(CUgraph)> owner(graph, driver().cuGraphDestroy);
    if (thrown) std::rethrow_exception(thrown);
    check(ended, kAction);
    std::size_t nodes = 0;
    check(driver().cuGraphGetNodes(graph, nullptr, &nodes), kAction);
    if (nodes == added_)
      fail(ErrorCode::invalid_argument, "cannot {}: it queued nothing on its job's stream", kAction);
    check(driver().cuGraphInstantiateWithFlags(&graph_, graph, 0), kAction);
    return graph_;
  }

  void launch(CudaGraph graph, const Pass& pass, CudaStream stream) override {
    GatePass& next = passes()[launched_ % kGatePasses];
    next.from = pass.from;
    next.to = pass.to;
    next.waits = next.signals = 0;
    for (const Wait& wait : pass.waits) {
      next.awaited[next.waits] = plain(wait.signal.word);
      next.awaited_value[next.waits] = wait.signal.value;
      next.echo[next.waits] = plain(wait.echo.word);
      next.echo_value[next.waits++] = wait.echo.value;
    }
    for (const Signal& signal : pass.signals) {
      next.raised[next.signals] = plain(signal.word);
      next.raised_value[next.signals++] = signal.value;
    }
    std::optional<Context::Scope> scope;
    if (!context_.current()) scope.emplace(context_);
    check(driver().cuGraphLaunch(graph, stream), "launch the CUDA graph");
    launched_on_ = stream;
    ++launched_;
  }

 private:
  static constexpr std::size_t kInputAt = round_up(sizeof(GateState), kAlignment);

  [[nodiscard]] std::size_t output_at() const { return kInputAt + round_up(input_bytes_, kAlignment); }
  [[nodiscard]] GatePass* passes() const { return reinterpret_cast<GatePass*>(passes_.data()); }
  [[nodiscard]] Signal::Word& finished() const {
    return *reinterpret_cast<Signal::Word*>(passes() + kGatePasses);
  }

  void add(CUfunction kernel, std::size_t blocks, bool inward, CudaStream stream) {
    const Context::Scope scope(context_);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    check(driver().cuStreamIsCapturing(stream, &capture), "add to the CUDA graph");
    if (capture == CU_STREAM_CAPTURE_STATUS_NONE)
      fail(ErrorCode::invalid_argument, "a graph's begin and end go on a CUDA stream that is capturing");
    GateArguments gate{reinterpret_cast<GateState*>(memory_.data()),
                       passes(),
                       plain(&finished()),
                       plain(&failure_),
                       inward ? input() : output(),
                       inward ? input_bytes_ : output_bytes_};
    std::array<void*, 2> arguments{&gate, &inward};
    check(driver().cuLaunchKernel(kernel, static_cast<unsigned>(blocks), 1, 1, kGateThreads, 1, 1, 0, stream,
                                  arguments.data(), nullptr),
          "add to the CUDA graph");
    ++added_;
  }

  const Context& context_;
  CUfunction entry_;
  CUfunction copy_;
  CUfunction exit_;
  std::size_t input_bytes_;
  std::size_t output_bytes_;
  Buffer memory_;  // The state, the input and the output.
  Buffer passes_;  // A ring, and then the count of finished replays.
  Signal::Word& failure_;
  OwnedStream own_stream_;
  CUgraphExec graph_ = nullptr;
  CudaStream launched_on_ = nullptr;
  std::uint32_t launched_ = 0;
  std::size_t added_ = 0;  // Kernels.
};

}  // namespace

std::unique_ptr<Module> load_gates(const Context& context) {
  return std::make_unique<Module>(context, &framecast_gate_image);
}

std::unique_ptr<Gates> make_gates(const Context& context, const Module& kernels, Flags& flags,
                                  std::size_t input_bytes, std::size_t output_bytes) {
  return std::make_unique<KernelGates>(context, kernels, flags, input_bytes, output_bytes);
}

}  // namespace framecast::engine::cuda
