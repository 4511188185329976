#include "engine/cuda/cuda_device.hpp"

#include "engine/cuda/allocate.hpp"
#include "engine/cuda/flags.hpp"
#include "engine/cuda/gates.hpp"
#include "engine/cuda/queues.hpp"
#include "engine/host_device.hpp"

namespace framecast::engine {
namespace cuda {
namespace {

/// What both kinds of CUDA memory do with the user's streams.
template <class Base>
class WithStreams : public Base {
 public:
  explicit WithStreams(int ordinal) : context_(ordinal) {}

  [[nodiscard]] std::string bus_address() const override {
    return describe_gpu(context_.ordinal()).bus_address;
  }
  std::optional<Buffer> pin_for_reading(Bytes range) override { return pin(context_, range, true); }
  CudaStream join(std::span<const CudaStream> streams) override { return confluence_.join(streams); }
  [[nodiscard]] bool idle(CudaStream stream) const override { return context_.idle(stream); }
  void check_stream(CudaStream stream) const override { context_.check_stream(stream); }
  std::unique_ptr<Fences> fences(std::size_t count) override { return flags_.fences(count); }
  void raise(std::span<const Signal> signals, CudaStream stream) override { flags_.raise(signals, stream); }
  void wait_for(const Signal& signal, CudaStream stream) override { flags_.wait_for(signal, stream); }
  std::optional<Buffer> pin_for_signals(Bytes range) override { return pin(context_, range, false); }
  [[nodiscard]] std::uint64_t stream_id(CudaStream stream) const override { return context_.id_of(stream); }
  [[nodiscard]] bool under_mps() const override { return context_.under_mps(); }
  std::shared_ptr<void> put_off_freeing() override { return cuda::put_off_freeing(); }
  void check_health() const override { flags_.check_health(); }
  Buffer allocate_words(std::size_t bytes) override { return flags_.allocate(bytes); }

 protected:
  [[nodiscard]] const Context& context() const { return context_; }
  Flags& flags() { return flags_; }

 private:
  Context context_;
  std::shared_ptr<void> frees_kept_{nullptr, [this](void*) { free_kept(context_); }};
  Confluence confluence_{context_};
  Flags flags_{context_};
};

/// Host memory that kernels use too: the CPU copies it, but the user's streams order it.
class PinnedDevice final : public WithStreams<HostDevice> {
 public:
  explicit PinnedDevice(int ordinal) : WithStreams(ordinal) {}

  [[nodiscard]] bool has_streams() const override { return true; }
  Buffer allocate(std::size_t bytes) override { return allocate_pinned(context(), bytes); }

  SharedBuffer allocate_shared(std::size_t bytes) override {
    SharedBuffer shared = HostDevice::allocate_shared(bytes);
    const Bytes range = shared.buffer.bytes();
    std::optional<Buffer> pinned = pin(context(), range, false);
    if (!pinned) return {allocate(bytes), {}};
    struct Owners {
      Buffer mapping;
      Buffer pinning;
    };
    auto owners = std::make_shared<Owners>(Owners{std::move(shared.buffer), std::move(*pinned)});
    return {Buffer(range, [owners](std::byte*) mutable { owners.reset(); }), std::move(shared.file)};
  }

  void check_adopted(Bytes range) override { check_kind(context(), range, Memory::Kind::pinned); }

  void copy(const Move& move, CudaStream stream) override {
    const Context::Scope scope(context());
    check(driver().cuStreamSynchronize(stream), "wait for the CUDA stream");
    HostDevice::copy(move, nullptr);
  }
};

class GpuDevice final : public WithStreams<Device> {
 public:
  explicit GpuDevice(int ordinal)
      : WithStreams(ordinal), placer_(context()), flushes_(needs_flush(context())) {}

  [[nodiscard]] bool cpu_accessible() const override { return false; }
  [[nodiscard]] std::string home() const override { return uuid_of(context().ordinal()); }
  Buffer allocate(std::size_t bytes) override { return allocate_gpu(context(), bytes); }
  SharedBuffer allocate_shared(std::size_t bytes) override { return allocate_shared_gpu(context(), bytes); }
  Buffer map_shared(const Fd& file, std::size_t bytes) override {
    return map_shared_gpu(context(), file, bytes);
  }
  Buffer allocate_staging(std::size_t bytes) override { return allocate_pinned(context(), bytes); }
  void check_adopted(Bytes range) override { check_kind(context(), range, Memory::Kind::cuda); }

  std::unique_ptr<CopyQueue> copy_queue(Route route) override {
    return std::make_unique<StreamCopyQueue>(context(), placer_, route);
  }

  std::unique_ptr<Gates> gates(std::size_t input_bytes, std::size_t output_bytes) override {
    std::call_once(gates_loaded_, [this] { gate_kernels_ = load_gates(context()); });
    return make_gates(context(), *gate_kernels_, flags(), input_bytes, output_bytes);
  }

  void copy(const Move& move, CudaStream stream) override {
    if (move.bytes == 0) return;
    const Context::Scope scope(context());
    check(driver().cuMemcpyAsync(address_of(move.to), address_of(move.from), move.bytes, stream),
          "copy a frame between the host and the GPU");
    check(driver().cuStreamSynchronize(stream), "wait for the CUDA stream");
  }

  void queue_copy(const Move& move, CudaStream stream) override {
    const Context::Scope scope(context());
    check(driver().cuMemcpyAsync(address_of(move.to), address_of(move.from), move.bytes, stream),
          "copy a frame");
  }

  Fd export_dmabuf(Bytes range) override {
    if (context().attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) == 0) return {};
    const Context::Scope scope(context());
    int fd = -1;
    const CUresult result = driver().cuMemGetHandleForAddressRange(
        &fd, address_of(range.data()), range.size(), CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    return result == CUDA_SUCCESS ? Fd(fd) : Fd();
  }

  void order_peer_writes() override {
    if (!flushes_) return;
    const Context::Scope scope(context());
    check(driver().cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                              CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER),
          "flush the network card's writes");
  }

 private:
  static bool needs_flush(const Context& context) {
    const int ordering = context.attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
    const int options = context.attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS);
    return ordering < CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER &&
           (options & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) != 0;
  }

  Placer placer_;
  bool flushes_;
  std::once_flag gates_loaded_;
  std::unique_ptr<Module> gate_kernels_;
};

}  // namespace
}  // namespace cuda

std::optional<int> find_gpu(const std::string& home) {
  for (int ordinal = cuda_device_count() - 1; ordinal >= 0; --ordinal) {
    if (cuda::uuid_of(ordinal) == home) return ordinal;
  }
  return std::nullopt;
}

std::vector<Gpu> list_gpus() {
  cuda::driver();  // It says why there is none.
  std::vector<Gpu> gpus(static_cast<std::size_t>(cuda_device_count()));
  for (std::size_t i = 0; i < gpus.size(); ++i) gpus[i] = cuda::describe_gpu(static_cast<int>(i));
  return gpus;
}

std::shared_ptr<Device> open_cuda_device(Memory memory) {
  if (memory.kind == Memory::Kind::pinned) return std::make_shared<cuda::PinnedDevice>(memory.device);
  return std::make_shared<cuda::GpuDevice>(memory.device);
}

}  // namespace framecast::engine
