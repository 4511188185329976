#pragma once

#include <functional>

#include "framecast/publisher.hpp"
#include "framecast/subscriber.hpp"

namespace framecast {

/// A step of a pipeline: it takes a frame, has your work fill a slot from it, and publishes that. Nothing
/// waits for the GPU, so as many frames are in flight as both ends have slots. The source id, the index, the
/// capture time, markers, losses, crashes and the end are passed on, as is the control block if the output
/// has `control_bytes`. A larger block than that makes `step` throw. If the input is a worker or is required,
/// each step also waits in `Publisher::flush` before its frame is done.
///
/// One thread at a time, but for `abort`.
class Stage {
 public:
  /// One frame's work.
  struct Job {
    const Frame& input;    ///< To read.
    Slot& output;          ///< To fill.
    CudaStream stream;     ///< Queue the work here. Null if neither end's memory takes streams.
    FrameOptions options;  ///< For the output. Change what differs, such as its size.
    bool publish = true;   ///< Clear it to leave this frame out.
  };
  /// If it throws, the frame is rejected and the exception leaves `step`. Where either end is plain
  /// host memory, it must have finished with that end when it returns.
  using Work = std::function<void(Job&)>;

  /// Frames take `streams` in turn, so that their work can overlap. They must outlive the stage. None means
  /// the legacy default stream.
  Stage(Subscriber input, Publisher output, Work work, std::vector<CudaStream> streams = {});
  Stage(Stage&& other) noexcept;
  Stage& operator=(Stage&& other) noexcept;
  /// Blocks as its output's destructor does.
  ~Stage();

  /// Handles one frame or event. Waits up to `timeout` for each of a slot and a frame.
  Result<> step(Timeout timeout);
  /// Steps until the input is over, and then finishes or fails the output in the same way. If the input is a
  /// worker, an exception from the work is logged and the run goes on, unless that is the 64th in a row.
  Result<> run();
  /// Runs them all on this thread, each as `run` does, and gives the first outcome that is not `ok`. List a
  /// chain in its order. With early inputs and one CUDA stream, a frame then passes down it by stream order
  /// alone.
  static Result<> run_together(std::span<Stage> stages);

  /// Has the work captured as a CUDA graph, which is then replayed for each frame. Both ends must be on one
  /// GPU, and all frames of one size. The work is called twice, both times for the next frame: to run, and to
  /// be captured. So it can use nothing of a frame but its payload, and can change no option but the size.
  void use_graph();
  /// Calls `use_graph`, and then `run`.
  Result<> run_as_graph() {
    use_graph();
    return run();
  }

  /// Aborts the output, closes the input, and ends another thread's `step` or `run`.
  void abort();

  /// The stage's own, which lasts as long as it does.
  Subscriber& input();
  /// The stage's own, which lasts as long as it does.
  Publisher& output();

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace framecast
