#pragma once

#include "pipeline/handles.hpp"

namespace framecast::pipeline {

/// Every worker's account has the source's drops, but only one is told of them for the group.
inline bool is_passed_on(const Event& event, Delivery input) {
  return event.kind != Event::Kind::missed || input != Delivery::worker;
}

/// Brings a slot and a frame together for a stage or a graph, and passes on the events between frames.
class Stepper {
 public:
  /// Either may be null.
  Stepper(Subscriber* input, Publisher* output) : input_(input), output_(output) {}

  /// Handles one event, or has `process` handle one frame. Each of its arguments is null if that end is.
  Result<> step(Timeout timeout, engine::StreamOrder& reading, engine::StreamOrder& writing,
                const std::function<Result<>(Frame*, Slot*)>& process);
  /// Publishes the slot, unless it is null, and marks the frame done, unless that is.
  Result<> finish(Frame* frame, Slot* slot, engine::StreamOrder& order, const FrameOptions& options);
  /// Those that a frame's result has, unless its work changes them.
  [[nodiscard]] FrameOptions options_for(const Frame* frame) const;
  /// Gives back the slot that it keeps while it waits for a frame.
  void rest() { slot_.reset(); }

 private:
  Subscriber* input_;
  Publisher* output_;
  std::optional<Slot> slot_;
};

}  // namespace framecast::pipeline
