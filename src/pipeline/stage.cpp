#include "framecast/stage.hpp"

#include "engine/fail.hpp"

namespace framecast {
namespace {

CudaStream for_memory(Memory memory, CudaStream stream) {
  return memory.kind == Memory::Kind::host ? nullptr : stream;
}

}  // namespace

Stage::Stage(Subscriber input, Publisher output, Work work, std::vector<CudaStream> streams)
    : input_(std::move(input)),
      output_(std::move(output)),
      work_(std::move(work)),
      streams_(std::move(streams)) {
  if (!work_) engine::fail(ErrorCode::invalid_argument, "a stage needs work to do");
  if (streams_.empty()) streams_.push_back(nullptr);
}

// The slot comes first, so that a lossy input is as fresh as it can be when the work starts.
Result<> Stage::step(Timeout timeout) {
  CudaStream stream = streams_[turn_ % streams_.size()];
  Result<Slot> slot = output_.acquire(timeout, for_memory(output_.memory(), stream));
  if (!slot) return Result<>(slot.outcome(), slot.message());
  Result<Item> item = input_.receive(timeout, for_memory(input_.memory(), stream));
  if (!item) return Result<>(item.outcome(), item.message());

  try {
    pass_on(*item, *slot, stream);
  } catch (const Error&) {
    if (output_.acquire({}).outcome() == Outcome::ended) return Result<>(Outcome::ended);  // It was closed.
    throw;
  }
  return Result<>(std::monostate());
}

void Stage::pass_on(Item& item, Slot& slot, CudaStream stream) {
  if (const auto* event = std::get_if<Event>(&item)) {
    if (event->kind == Event::Kind::marker) output_.mark(event->marker, event->source);
    if (event->kind == Event::Kind::missed && event->missed.lost())
      output_.declare_dropped(event->missed.count);
  } else {
    ++turn_;
    process(std::get<Frame>(item), slot, stream);
  }
}

void Stage::process(Frame& frame, Slot& slot, CudaStream stream) {
  Job job{frame,
          slot,
          stream,
          {.index = frame.index(), .capture_time = frame.capture_time(), .source = frame.source()}};
  if (output_.description().control_bytes > 0) job.options.control = frame.control();
  work_(job);
  if (job.publish) output_.publish(std::move(slot), job.options);
  frame.done();
}

// The output goes first, so that its subscribers do not take this for the stream's end.
void Stage::close() {
  output_.close();
  input_.close();
}

Result<> Stage::run() {
  Result<> last = step(kForever);
  while (last) last = step(kForever);
  if (last.outcome() != Outcome::failed) return output_.finish();
  std::ignore = output_.fail(last.message());
  return last;
}

}  // namespace framecast
