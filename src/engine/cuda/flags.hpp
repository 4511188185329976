#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "engine/cuda/queues.hpp"

namespace framecast::engine::cuda {

/// Makes fences of words in pinned memory, which the user's streams write. To poll one is a load, whereas to
/// poll an event takes a lock of the driver's that the user's launches need too. Thread-safe.
class Flags : Immovable {
 public:
  using Flag = std::atomic<std::uint32_t>;

  explicit Flags(const Context& context);
  ~Flags();

  std::unique_ptr<Fences> fences(std::size_t count);

 private:
  class FlagFences;

  const Context& context_;
  CUstream idle_;  // To ask about it is to ask whether the GPU has faulted.
  std::mutex mutex_;
  // Freeing pinned memory waits for the user's kernels, so blocks are used again instead. By their size.
  std::vector<Buffer> blocks_;
  std::multimap<std::size_t, Flag*> unused_;
};

}  // namespace framecast::engine::cuda
