#pragma once

#include "framecast/publisher.hpp"
#include "framecast/subscriber.hpp"

namespace framecast {

namespace pipeline {
class GraphCore;
}

/// Replays a CUDA graph that you capture, once for each frame, at the cost of one launch. A graph's addresses
/// are fixed, so it reads `input()` and writes `output()`, and Framecast's kernels at its ends copy each
/// frame in and out. What passes between frames is passed on as by a `Stage`, whose `run_as_graph` also does
/// the capture.
///
/// One thread at a time.
class Graph {
 public:
  /// Both are in the memory of one GPU, and outlive the graph. Either may be null.
  struct Ends {
    Subscriber* input = nullptr;  ///< Where frames come from.
    Publisher* output = nullptr;  ///< Where they go.
    std::size_t input_bytes = 0;  ///< Every frame must have this size. Zero means the stream's largest.
    /// Every result gets this size. Zero means the output's largest frame.
    std::size_t output_bytes = 0;
  };

  /// Replays go on `stream`, which outlives the graph. Throws if the input's size is not known yet.
  Graph(const Ends& ends, CudaStream stream);
  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph&& other) noexcept;
  /// Blocks until its replays have finished.
  ~Graph();

  /// The buffer that your captured work reads each frame from.
  [[nodiscard]] const void* input() const;
  /// The buffer that it writes each result to.
  [[nodiscard]] void* output() const;
  /// Call it once on the capturing stream, before all of your work.
  void begin(CudaStream capturing);
  /// Call it once on the capturing stream, after all of your work.
  void end(CudaStream capturing);

  /// Handles one frame or event. Waits up to `timeout` for each of a slot and a frame, and not for the GPU.
  /// Throws if a frame has another size.
  Result<> replay(CudaGraph graph, Timeout timeout);

 private:
  std::unique_ptr<pipeline::GraphCore> core_;
};

}  // namespace framecast
