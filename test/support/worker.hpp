#pragma once

#include <string>
#include <vector>

#include "engine/device.hpp"

namespace framecast::test {

/// What a user's program does with frames, in one kind of memory: it writes and checks them against a body of
/// reference bytes. Except in host memory, that work is only queued, on `stream()`.
class Worker : Immovable {
 public:
  virtual ~Worker() = default;

  [[nodiscard]] virtual CudaStream stream() = 0;
  virtual void write(void* to, std::size_t reference_offset, std::size_t bytes) = 0;
  virtual void check(const void* data, std::size_t reference_offset, std::size_t bytes) = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  /// Keeps the stream busy for this long.
  virtual void dawdle(std::chrono::milliseconds time) = 0;
  /// Waits for the stream. Returns how many checks have failed so far.
  virtual std::uint64_t failures() = 0;
  /// On the whole GPU. Zero for other memory.
  virtual std::size_t gpu_bytes_in_use() { return 0; }
  /// Memory as a user would allocate it, to be adopted.
  virtual engine::Buffer allocate(std::size_t bytes) = 0;
};

/// `kind` is "host", "guarded", "pinned" or "cuda". `reference` must outlive the worker.
std::unique_ptr<Worker> make_worker(const std::string& kind, ConstBytes reference);
std::unique_ptr<Worker> make_cuda_worker(bool pinned, ConstBytes reference);

/// Guarded memory goes by the name of a GPU that no machine has.
Memory memory_of(const std::string& kind);
/// Opens what `memory_of` names.
std::shared_ptr<engine::Device> open_test_device(Memory memory);

/// The same for a given size and seed, on any machine.
std::vector<std::byte> random_bytes(std::size_t size, std::uint64_t seed = 1);

}  // namespace framecast::test
