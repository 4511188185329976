#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "engine/cuda/owned_stream.hpp"
#include "engine/cuda/queues.hpp"

namespace framecast::engine::cuda {

/// Makes fences of words in pinned memory, which the user's streams write. To poll one is a load, whereas to
/// poll an event takes a lock of the driver's that the user's launches need too. Thread-safe.
class Flags : Immovable {
 public:
  using Flag = std::atomic<std::uint32_t>;

  explicit Flags(const Context& context);

  std::unique_ptr<Fences> fences(std::size_t count);
  /// A zero that is never used for anything else.
  Flag& lasting_word();
  /// These are as in `Device`, the first as its `allocate_words`.
  Buffer allocate(std::size_t bytes);
  void check_health() const;
  void raise(std::span<const Signal> signals, CudaStream stream) const;
  void wait_for(const Signal& signal, CudaStream stream) const;

 private:
  class FlagFences;

  const Context& context_;
  OwnedStream idle_;  // To ask about it is to ask whether the GPU has faulted.
  std::mutex mutex_;
  // Freeing pinned memory waits for the user's kernels, so blocks are used again instead. By their size.
  std::vector<Buffer> blocks_;
  std::multimap<std::size_t, std::byte*> unused_;
  std::span<Flag> lasting_;  // Those not yet given.
};

}  // namespace framecast::engine::cuda
