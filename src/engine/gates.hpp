#pragma once

#include <functional>
#include <memory>

#include "engine/basics.hpp"
#include "engine/signal.hpp"
#include "framecast/core/memory.hpp"

namespace framecast::engine {

/// The first and the last kernels of a CUDA graph, whose own addresses are fixed. The entry waits for a frame
/// and copies it to `input`. The exit copies `output` to a slot and raises the signals. One thread at a time.
class Gates : Immovable {
 public:
  static constexpr std::size_t kMaxWaits = 10;

  /// What differs from one replay to the next.
  struct Pass {
    const std::byte* from;
    std::byte* to;
    std::span<const Wait> waits;
    std::span<const Signal> signals;
  };

  virtual ~Gates() = default;

  [[nodiscard]] virtual std::byte* input() const = 0;
  [[nodiscard]] virtual std::byte* output() const = 0;
  /// These two throw unless the stream is capturing.
  virtual void add_entry(CudaStream stream) = 0;
  virtual void add_exit(CudaStream stream) = 0;
  /// Captures both gates, and between them what `work` queues on the stream that it is given. That is
  /// `stream` unless this cannot capture. The graph lasts as long as the gates.
  virtual CudaGraph capture(CudaStream stream, const std::function<void(CudaStream)>& work) = 0;

  /// False while too many replays are unfinished.
  [[nodiscard]] virtual bool has_room() const = 0;
  virtual void launch(CudaGraph graph, const Pass& pass, CudaStream stream) = 0;
  /// Not zero once the entry has given up a wait. From then on nothing is copied. It outlives the gates.
  [[nodiscard]] virtual const Signal::Word& failure() const = 0;
};

}  // namespace framecast::engine
