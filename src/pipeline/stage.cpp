#include "framecast/stage.hpp"

#include "engine/fail.hpp"
#include "pipeline/runtime.hpp"

namespace framecast {
namespace {

constexpr const char* kMovedStage = "stage was moved from";

CudaStream for_memory(Memory memory, CudaStream stream) {
  return memory.kind == Memory::Kind::host ? nullptr : stream;
}

}  // namespace

struct Stage::Parts {
  Subscriber input;
  Publisher output;
  Work work;
  std::vector<CudaStream> streams;
  std::size_t turn = 0;

  void pass_on(const Event& event) {
    if (event.kind == Event::Kind::marker) output.mark(event.marker, event.source);
    if (event.kind == Event::Kind::missed && event.missed.lost())
      output.declare_dropped(event.missed.count, event.source);
  }

  Result<> process(Frame& frame, Slot& slot, CudaStream stream) {
    ++turn;
    Job job{frame,
            slot,
            stream,
            {.index = frame.index(), .capture_time = frame.capture_time(), .source = frame.source()}};
    if (output.description().control_bytes > 0) job.options.control = frame.control();
    work(job);
    if (job.publish) output.publish(std::move(slot), job.options);
    // Once a worker's frame is done, nobody would make its result again.
    if (input.delivery() == Delivery::worker) {
      if (Result<> flushed = output.flush(kForever); !flushed) return flushed;
    }
    frame.done();
    return Result<>(std::monostate());
  }
};

Stage::Stage(Subscriber input, Publisher output, Work work, std::vector<CudaStream> streams) {
  if (!work) engine::fail(ErrorCode::invalid_argument, "a stage needs work to do");
  if (streams.empty()) streams.push_back(nullptr);
  parts_ = std::make_unique<Parts>(
      Parts{std::move(input), std::move(output), std::move(work), std::move(streams)});
}

Stage::Stage(Stage&& other) noexcept = default;
Stage& Stage::operator=(Stage&& other) noexcept = default;
Stage::~Stage() = default;

Subscriber& Stage::input() {
  return pipeline::live(parts_, kMovedStage).input;
}

Publisher& Stage::output() {
  return pipeline::live(parts_, kMovedStage).output;
}

// The slot comes first, so that a lossy input is as fresh as it can be when the work starts.
Result<> Stage::step(Timeout timeout) {
  Parts& parts = pipeline::live(parts_, kMovedStage);
  CudaStream stream = parts.streams[parts.turn % parts.streams.size()];
  Result<Slot> slot = parts.output.acquire(timeout, for_memory(parts.output.memory(), stream));
  if (!slot) return Result<>(slot.outcome(), slot.message());
  Result<Item> item = parts.input.receive(timeout, for_memory(parts.input.memory(), stream));
  if (!item) return Result<>(item.outcome(), item.message());

  try {
    if (auto* frame = std::get_if<Frame>(&*item)) return parts.process(*frame, *slot, stream);
    parts.pass_on(std::get<Event>(*item));
  } catch (const Error&) {
    if (parts.output.acquire({}).outcome() == Outcome::ended) return Result<>(Outcome::ended);  // By `abort`.
    throw;
  }
  return Result<>(std::monostate());
}

// The output goes first, so that its subscribers do not take this for the stream's end.
void Stage::abort() {
  output().abort();
  input().close();
}

Result<> Stage::run() {
  Result<> last = step(kForever);
  while (last) last = step(kForever);
  if (last.outcome() != Outcome::failed) return output().finish();
  std::ignore = output().fail(last.message());
  return last;
}

}  // namespace framecast
