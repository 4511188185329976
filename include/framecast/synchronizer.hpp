#pragma once

#include "framecast/subscriber.hpp"

namespace framecast {

namespace pipeline {
class SynchronizerCore;
}

/// Options for a `Synchronizer`.
struct SynchronizerOptions {
  Timeout within{};  ///< The most by which a tuple's capture times differ.
  /// How long a silent stream may hold up the others, once they have no slots left. It never holds up a live
  /// source, or a lossy subscriber.
  Timeout patience = std::chrono::seconds(1);
};

/// Gives tuples of frames, one of each stream, whose capture times match. No frame is copied, or given twice.
/// `next` is for one thread at a time, and closing a subscriber ends it.
class Synchronizer {
 public:
  /// The subscribers outlive it, and nothing else takes their frames. None may be a worker, or early.
  Synchronizer(const std::vector<Subscriber*>& inputs, const SynchronizerOptions& options);
  Synchronizer(Synchronizer&& other) noexcept;
  Synchronizer& operator=(Synchronizer&& other) noexcept;
  /// Frames that still wait for a match go back to their subscribers.
  ~Synchronizer();

  /// Waits for the next tuple, in the order of the inputs. `stream` is for the frames whose memory takes one.
  /// Once a stream has ended and has no frame left, the outcome is `ended`, or that of one which has
  /// `failed`.
  Result<std::vector<Frame>> next(Timeout timeout, CudaStream stream = nullptr);

  /// For each input, the frames that it has given up. Thread-safe.
  [[nodiscard]] std::vector<std::uint64_t> unmatched() const;

 private:
  std::unique_ptr<pipeline::SynchronizerCore> core_;
};

}  // namespace framecast
