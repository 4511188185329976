#include "pipeline/stepper.hpp"

namespace framecast::pipeline {

// The slot comes first, so that a lossy input is as fresh as it can be when the work starts.
Result<> Stepper::step(Timeout timeout, engine::StreamOrder& reading, engine::StreamOrder& writing,
                       const std::function<Result<>(Frame*, Slot*)>& process) {
  if (output_ != nullptr && !slot_) {
    Result<Slot> slot = Handles::acquire(*output_, timeout, writing);
    if (!slot) return slot.retyped();
    slot_ = std::move(*slot);
  }
  std::optional<Result<Item>> item;
  if (input_ != nullptr) item = Handles::receive(*input_, timeout, reading);
  if (item && !*item) {
    if (item->outcome() != Outcome::timed_out) rest();
    return item->retyped();
  }
  try {
    if (const Event* event = item ? std::get_if<Event>(&**item) : nullptr) {
      if (output_ != nullptr && is_passed_on(*event, input_->delivery())) output_->pass_on(*event);
      return Result<>(std::monostate());
    }
    std::optional<Slot> slot = std::exchange(slot_, std::nullopt);
    return process(item ? &std::get<Frame>(**item) : nullptr, slot ? &*slot : nullptr);
  } catch (const Error&) {
    const bool aborted = output_ != nullptr && output_->acquire({}).outcome() == Outcome::ended;
    if (aborted) return Result<>(Outcome::ended);
    throw;
  }
}

FrameOptions Stepper::options_for(const Frame* frame) const {
  if (frame == nullptr) return {};
  FrameOptions options{
      .index = frame->index(), .capture_time = frame->capture_time(), .source = frame->source()};
  if (output_ != nullptr && output_->description().control_bytes > 0) options.control = frame->control();
  return options;
}

Result<> Stepper::finish(Frame* frame, Slot* slot, engine::StreamOrder& order, const FrameOptions& options) {
  // Once such a frame is done, nobody would make its result again.
  const bool flushes =
      frame != nullptr && output_ != nullptr && (input_->delivery() == Delivery::worker || frame->required());
  if (slot != nullptr) Handles::publish(*output_, *slot, frame, !flushes, order, options);
  if (frame == nullptr || (slot != nullptr && !flushes)) return Result<>(std::monostate());
  if (Result<> flushed = flushes ? output_->flush(kForever) : Result<>(std::monostate()); !flushed) {
    frame->judge(false);
    return flushed;
  }
  output_ == nullptr ? Handles::done(*frame, order) : frame->done();
  return Result<>(std::monostate());
}

}  // namespace framecast::pipeline
