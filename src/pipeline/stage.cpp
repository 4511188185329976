#include "framecast/stage.hpp"

#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/text.hpp"
#include "pipeline/runtime.hpp"

namespace framecast {
namespace {

constexpr const char* kMovedStage = "stage was moved from";
// A worker whose work throws for so many frames in a row is broken, and should leave them to the others.
constexpr unsigned kMaxFailuresInARow = 64;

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
  unsigned failures = 0;     // Of the work, in a row.
  bool work_failed = false;  // In this step.

  // Every worker's account has the source's drops, but only one is told of them for the group.
  void pass_on(const Event& event) {
    if (event.kind != Event::Kind::missed || input.delivery() != Delivery::worker) output.pass_on(event);
  }

  Result<> process(Frame& frame, Slot& slot, CudaStream stream) {
    ++turn;
    Job job{frame,
            slot,
            stream,
            {.index = frame.index(), .capture_time = frame.capture_time(), .source = frame.source()}};
    if (output.description().control_bytes > 0) job.options.control = frame.control();
    work_failed = true;
    work(job);
    work_failed = false;
    failures = 0;
    if (job.publish) output.publish(std::move(slot), job.options);
    // Once such a frame is done, nobody would make its result again.
    if (input.delivery() == Delivery::worker || frame.required()) {
      if (Result<> flushed = output.flush(kForever); !flushed) {
        frame.judge(false);
        return flushed;
      }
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
  if (!slot) return slot.retyped();
  Result<Item> item = parts.input.receive(timeout, for_memory(parts.input.memory(), stream));
  if (!item) return item.retyped();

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
  input().abort();
}

Result<> Stage::run() {
  Parts& parts = pipeline::live(parts_, kMovedStage);
  Result<> last(std::monostate{});
  while (last) {
    try {
      parts.work_failed = false;
      last = step(kForever);
    } catch (const std::exception& error) {
      if (!parts.work_failed || input().delivery() != Delivery::worker ||
          ++parts.failures >= kMaxFailuresInARow)
        throw;
      engine::log_warning("a stage rejected a frame, as its work threw " + engine::quote(error.what()));
    }
  }
  // Lost frames have been passed on, and subscribers end as their deliveries say.
  const bool whole = std::ranges::count(input().accounts(), Account::State::unknown, &Account::state) == 0;
  if (whole && last.cause() == ErrorCause::frames_lost) {
    std::ignore = output().finish();
    return last;
  }
  if (last.outcome() != Outcome::failed) return output().finish();
  std::ignore = output().fail(last.message());
  return last;
}

}  // namespace framecast
