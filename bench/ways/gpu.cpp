// The floor on a GPU, and the two schemes that came before the persistent window. In all three the stream
// itself sets the flags, so no thread waits for it.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstring>

#include "engine/cuda/queues.hpp"
#include "flag.hpp"

namespace framecast::bench {
namespace {

void succeed(cudaError_t error) {
  if (error != cudaSuccess) engine::fail(ErrorCode::system, "CUDA: {}", cudaGetErrorString(error));
}

engine::Buffer allocate_window(const Trial& trial) {
  void* data = nullptr;
  succeed(cudaMalloc(&data, Pool::bytes_for(trial)));
  return {{static_cast<std::byte*>(data), Pool::bytes_for(trial)}, cudaFree};
}

void export_window(Commons& commons, std::byte* window) {
  cudaIpcMemHandle_t handle{};
  succeed(cudaIpcGetMemHandle(&handle, window));
  std::memcpy(commons.handle.data(), &handle, sizeof handle);
}

engine::Buffer import_window(const Commons& commons) {
  cudaIpcMemHandle_t handle{};
  std::memcpy(&handle, commons.handle.data(), sizeof handle);
  void* data = nullptr;
  succeed(cudaIpcOpenMemHandle(&data, handle, cudaIpcMemLazyEnablePeerAccess));
  return {{static_cast<std::byte*>(data), 0}, cudaIpcCloseMemHandle};
}

/// A window, and a stream's means to set the flags and to reach `staging_bytes` of the arena.
class GpuEnd {
 public:
  GpuEnd(const Ends& ends, engine::Buffer window, std::size_t staging_bytes = 0)
      : window_(std::move(window)), commons_(ends.commons), stream_(ends.payloads.stream()) {
    succeed(cudaHostRegister(&commons_, Commons::kBytes + staging_bytes, cudaHostRegisterMapped));
  }
  ~GpuEnd() {
    cudaStreamSynchronize(stream_);
    cudaHostUnregister(&commons_);
  }

  void set(Commons::Counter& counter, std::uint32_t frames) const {
    engine::cuda::check(write_value_(stream_, reinterpret_cast<CUdeviceptr>(&counter), frames, 0),
                        "set a flag");
  }

  /// Copies the parcels, which lie side by side, with one call. It waits for no other process's time slice.
  void copy(std::span<const Parcel> parcels, std::byte* to, const std::byte* from) const {
    const auto offset = parcels.front().data - window();
    const auto bytes =
        static_cast<std::size_t>(parcels.back().data - parcels.front().data) + parcels.back().bytes;
    engine::cuda::copy_by_engine({to + offset, from + offset, bytes}, stream_);
  }

  void wait() const { succeed(cudaStreamSynchronize(stream_)); }
  [[nodiscard]] std::byte* window() const { return window_.data(); }
  engine::Buffer& mapping() { return window_; }

 private:
  engine::Buffer window_;
  Commons& commons_;
  cudaStream_t stream_;
  decltype(&cuStreamWriteValue32) write_value_ = engine::cuda::driver().cuStreamWriteValue32;
};

class GpuFlagSource : protected GpuEnd, public FlagSource {
 public:
  explicit GpuFlagSource(const Ends& ends)
      : GpuEnd(ends, allocate_window(ends.trial)), FlagSource(ends, window()) {
    export_window(ends.commons, window());
  }

  void send(std::span<const Parcel> /*parcels*/) override { set(ends().commons.posted, posted()); }
};

class GpuFlagSink : protected GpuEnd, public FlagSink {
 public:
  explicit GpuFlagSink(const Ends& ends)
      : GpuEnd(ends, import_window(ends.commons)), FlagSink(ends, window()) {}

  void release() override {
    if (ends().trial.work == Work::rewrite) return set(returned(), taken());
    FlagSink::release();
  }
};

class StagedSource final : GpuEnd, public FlagSource {
 public:
  explicit StagedSource(const Ends& ends)
      : GpuEnd(ends, allocate_window(ends.trial), Pool::bytes_for(ends.trial)), FlagSource(ends, window()) {}

  void send(std::span<const Parcel> parcels) override {
    copy(parcels, ends().commons.arena(ends().trial), window());
    set(ends().commons.posted, posted());
  }
};

class StagedSink final : GpuEnd, public FlagSink {
 public:
  explicit StagedSink(const Ends& ends)
      : GpuEnd(ends, allocate_window(ends.trial), Pool::bytes_for(ends.trial)), FlagSink(ends, window()) {}

  std::span<const Parcel> receive(std::size_t most) override {
    const std::span<const Parcel> parcels = FlagSink::receive(most);
    copy(parcels, window(), ends().commons.arena(ends().trial));
    return parcels;
  }

  void settle() override { wait(); }

  // A stream takes microseconds over a flag, so it sets one only a few times a window.
  void release() override {
    if (4 * (taken() - told_) < ends().trial.slots) return;
    set(returned(), told_ = taken());
  }

 private:
  std::uint32_t told_ = 0;
};

/// Registers, announces, gathers every sink's readiness, and only then posts. The handshake overlaps the
/// kernel that makes the frame. With a cache of registrations, the handshake is all that is left.
template <bool kCached>
class RendezvousSource final : public GpuFlagSource {
 public:
  using GpuFlagSource::GpuFlagSource;

  void send(std::span<const Parcel> parcels) override {
    Commons& commons = ends().commons;
    if (!kCached) export_window(commons, window());
    commons.announced.frames.store(posted(), std::memory_order_release);
    spin_until([&] { return Commons::least(commons.ready, ends().trial) == posted(); });
    GpuFlagSource::send(parcels);
  }
};

template <bool kCached>
class RendezvousSink final : public GpuFlagSink {
 public:
  explicit RendezvousSink(const Ends& ends) : GpuFlagSink(ends), first_(window()) {}

  std::span<const Parcel> receive(std::size_t /*most*/) override {
    Commons& commons = ends().commons;
    spin_until([&] { return commons.announced.frames != taken(); });
    if (!kCached) mapping() = import_window(commons);
    commons.ready.at(ends().place).frames.store(taken() + 1, std::memory_order_release);
    parcel_ = GpuFlagSink::receive(1).front();
    parcel_.data = window() + (parcel_.data - first_);
    return {&parcel_, 1};
  }

  void release() override {
    GpuFlagSink::release();
    if (kCached) return;
    wait();
    mapping() = {};
  }

 private:
  const std::byte* first_;
  Parcel parcel_;
};

}  // namespace

Way gpu_flag_way() {
  return way_of<GpuFlagSource, GpuFlagSink>();
}

Way host_staged_way() {
  return way_of<StagedSource, StagedSink>();
}

Way rendezvous_way(bool cached) {
  return cached ? way_of<RendezvousSource<true>, RendezvousSink<true>>()
                : way_of<RendezvousSource<false>, RendezvousSink<false>>();
}

}  // namespace framecast::bench
