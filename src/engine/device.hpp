#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/basics.hpp"
#include "engine/fd.hpp"
#include "engine/gates.hpp"
#include "engine/signal.hpp"
#include "framecast/core/memory.hpp"

namespace framecast::engine {

/// Owns a range of memory of any kind.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Bytes range, std::function<void(std::byte*)> release)
      : data_(range.data(), std::move(release)), size_(range.size()) {}

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] Bytes bytes() const { return {data_.get(), size_}; }

 private:
  std::unique_ptr<std::byte, std::function<void(std::byte*)>> data_;
  std::size_t size_ = 0;
};

/// Memory that another process can map, given the descriptor.
struct SharedBuffer {
  Buffer buffer;
  Fd file;  ///< None if this device cannot share memory.
};

struct Move {
  std::byte* to;
  const std::byte* from;
  std::size_t bytes;
};

/// Runs batches of copies in order, in the background where it can. Destruction waits for them.
class CopyQueue : Immovable {
 public:
  static constexpr std::size_t kDepth = 32;  ///< The most batches that may be unfinished.

  virtual ~CopyQueue() = default;
  virtual void submit(std::span<const Move> batch) = 0;
  /// How many batches have finished so far. Never blocks.
  virtual std::uint64_t finished() = 0;
};

/// Numbered points in the caller's CUDA streams. Destruction waits for all of them.
class Fences : Immovable {
 public:
  virtual ~Fences() = default;
  /// The signal that passes the fence. Queue it on `stream`, and then `commit`. Neither blocks, and threads
  /// may use different fences at once.
  virtual Signal prepare(std::size_t fence, CudaStream stream) = 0;
  virtual void commit(std::size_t fence) = 0;
  /// Whether all work before the last that was committed has finished. Never blocks.
  virtual bool passed(std::size_t fence) = 0;
};

/// The most that one call raises.
inline constexpr std::size_t kMaxSignals = 16;

/// One kind of memory, and the means to move it. Thread-safe. It outlives all that it hands out.
class Device : Immovable {
 public:
  enum class Route : std::uint8_t { within_device, across_bus };

  virtual ~Device() = default;

  /// If false, the CPU must never dereference this device's addresses.
  [[nodiscard]] virtual bool cpu_accessible() const = 0;
  /// If false, every fence has passed as soon as it is recorded.
  [[nodiscard]] virtual bool has_streams() const { return true; }
  /// True only if all the work on `stream` has finished, so that it needs no fence. Never blocks.
  [[nodiscard]] virtual bool idle(CudaStream /*stream*/) const { return !has_streams(); }
  /// Names the physical memory alike in every process. Empty for the host's.
  [[nodiscard]] virtual std::string home() const = 0;
  /// The PCI address of the GPU that holds or uses the memory. Empty if there is none.
  [[nodiscard]] virtual std::string bus_address() const { return {}; }
  /// Page-aligned.
  virtual Buffer allocate(std::size_t bytes) = 0;
  /// The same, for other processes to read.
  virtual SharedBuffer allocate_shared(std::size_t bytes) = 0;
  /// Maps, read-only, what a device with the same home has shared. It outlives the process that made it.
  virtual Buffer map_shared(const Fd& file, std::size_t bytes) = 0;
  /// Lets this device's streams read a host mapping directly, while the result lives. Nothing if they cannot.
  virtual std::optional<Buffer> pin_for_reading(Bytes /*range*/) { return Buffer(); }
  /// Host memory that this device's copy queues can reach.
  virtual Buffer allocate_staging(std::size_t bytes) = 0;
  virtual std::unique_ptr<CopyQueue> copy_queue(Route route) = 0;
  virtual std::unique_ptr<Fences> fences(std::size_t count) = 0;
  /// Copies between this device and any host memory, after the work on `stream`. Blocks.
  virtual void copy(const Move& move, CudaStream stream) = 0;

  /// Copies within this device, and where it has a GPU's memory, does not wait.
  virtual void queue_copy(const Move& move, CudaStream stream) { copy(move, stream); }

  /// Has the stream raise these in order, after its present work. These two never block, and throw if the
  /// stream is capturing a graph.
  virtual void raise(std::span<const Signal> /*signals*/, CudaStream /*stream*/) {}
  /// Holds the stream's later work back. It has no timeout, so see to a `SignalGuard`.
  virtual void wait_for(const Signal& /*signal*/, CudaStream /*stream*/) {}
  /// Lets streams use the words of a shared mapping, while the result lives. Nothing if they cannot.
  virtual std::optional<Buffer> pin_for_signals(Bytes /*range*/) { return std::nullopt; }
  /// Not zero, and no other stream of this process ever has the same.
  [[nodiscard]] virtual std::uint64_t stream_id(CudaStream /*stream*/) const { return 0; }
  /// Whether this process's kernels run beside those of other processes, under MPS.
  [[nodiscard]] virtual bool under_mps() const { return false; }
  /// Throws if the GPU has faulted, and so will raise no signal.
  virtual void check_health() const {}
  /// Zeroed host memory that kernels can reach. Unlike other such memory, it is freed without waiting for
  /// them.
  virtual Buffer allocate_words(std::size_t bytes) { return allocate_staging(bytes); }
  /// For a kernel that stays. While the result lives, this process frees no memory of a GPU's, nor any that
  /// it has allocated pinned, as that would wait for the kernel.
  virtual std::shared_ptr<void> put_off_freeing() { return nullptr; }
  /// Throws unless it is a GPU's own memory.
  virtual std::unique_ptr<Gates> gates(std::size_t input_bytes, std::size_t output_bytes);
  /// Puts one of the fences after the stream's present work.
  void record(Fences& fences, std::size_t fence, CudaStream stream) {
    const Signal signal = fences.prepare(fence, stream);
    raise({&signal, 1}, stream);
    fences.commit(fence);
  }

  /// A stream of the device's own, which now waits for the work on each of these.
  virtual CudaStream join(std::span<const CudaStream> /*streams*/) { return nullptr; }

  /// Throws unless this device can order work on `stream`.
  virtual void check_stream(CudaStream /*stream*/) const {}
  /// Throws unless the user's `range` is memory of this kind.
  virtual void check_adopted(Bytes /*range*/) {}
  /// A dma-buf for a page-aligned range, or no descriptor where the device cannot make one.
  virtual Fd export_dmabuf(Bytes /*range*/) { return {}; }
  /// Makes a network card's completed writes visible to work that is submitted from now on.
  virtual void order_peer_writes() {}
};

/// Throws `unavailable` if the GPU is not there.
std::shared_ptr<Device> open_device(Memory memory);

/// The number, in this process, of the GPU with this home. Opens no context.
std::optional<int> find_gpu(const std::string& home);

/// What the driver says of one GPU.
struct Gpu {
  std::string name{};
  std::string bus_address{};
  int capability = 0;  ///< 90 is 9.0.
  int driver = 0;      ///< The newest CUDA that the driver runs: 12040 is 12.4.
  int kernels = 0;     ///< The oldest such that runs this build's kernels.
  bool dmabuf = false;
  bool gpu_direct = false;
  bool c2c = false;  ///< NVLink joins it to the CPU, as on Grace Hopper.
  bool mps = false;  ///< This process would use it through MPS.
};

/// In the order of their numbers. Opens no context. Throws `unavailable` without a driver, or CUDA support.
std::vector<Gpu> list_gpus();

}  // namespace framecast::engine
