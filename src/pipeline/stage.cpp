#include "framecast/stage.hpp"

#include "engine/backoff.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/text.hpp"
#include "pipeline/graph_core.hpp"
#include "pipeline/publish/core.hpp"
#include "pipeline/subscribe/subscriber_core.hpp"

namespace framecast {
namespace {

using pipeline::Handles;

constexpr const char* kMovedStage = "stage was moved from";
// A worker whose work throws for so many frames in a row is broken, and should leave them to the others.
constexpr unsigned kMaxFailuresInARow = 64;

engine::StreamOrder order_for(engine::Device& device, CudaStream stream) {
  return {device, device.has_streams() ? stream : nullptr};
}

bool same_but_for_size(const FrameOptions& one, const FrameOptions& other) {
  return one.index == other.index && one.capture_time == other.capture_time && one.source == other.source &&
         std::ranges::equal(one.control, other.control);
}

}  // namespace

struct Stage::Parts : Immovable, engine::ForkStamp {
  Parts(Subscriber from, Publisher to, Work given, std::vector<CudaStream> in_turn)
      : input(std::move(from)), output(std::move(to)), work(std::move(given)), streams(std::move(in_turn)) {}

  Subscriber input;
  Publisher output;
  Work work;
  std::vector<CudaStream> streams;
  pipeline::Stepper stepper{&input, &output};
  std::size_t turn = 0;
  unsigned failures = 0;     // Of the work, in a row.
  bool work_failed = false;  // In this step.
  bool wants_graph = false;
  std::unique_ptr<pipeline::GraphCore> gates;
  CudaGraph graph = nullptr;

  Result<> step(Timeout timeout) {
    if (graph != nullptr) return gates->replay(graph, timeout);
    CudaStream stream = streams[turn % streams.size()];
    engine::StreamOrder reading = order_for(Handles::core_of(input)->device(), stream);
    engine::StreamOrder writing = order_for(Handles::core_of(output)->device(), stream);
    const auto process = [&](Frame* frame, Slot* slot) {
      ++turn;
      Job job{*frame, *slot, stream, stepper.options_for(frame)};
      work_failed = true;
      work(job);
      work_failed = false;
      failures = 0;
      if (wants_graph) capture(*frame, *slot, job);
      return stepper.finish(frame, job.publish ? slot : nullptr, writing, job.options);
    };
    return stepper.step(timeout, reading, writing, std::ref(process));
  }

  // The first frame has had its work done in the usual way, which also lets libraries set themselves up.
  void capture(Frame& frame, Slot& slot, const Job& done) {
    if (!done.publish || !same_but_for_size(done.options, stepper.options_for(&frame)) || frame.size() == 0 ||
        done.options.bytes == 0U) {
      engine::fail(ErrorCode::invalid_argument,
                   "work that runs as a graph must publish every frame, can change only its size, and has no "
                   "empty ones");
    }
    gates = std::make_unique<pipeline::GraphCore>(
        Graph::Ends{&input, &output, frame.size(), done.options.bytes.value_or(0)}, done.stream);
    const void* from = Handles::redirect(frame, gates->gates().input());
    void* to = Handles::redirect(slot, gates->gates().output());
    graph = gates->gates().capture(done.stream, [&](CudaStream capturing) {
      Job job{frame, slot, capturing, stepper.options_for(&frame)};
      work(job);
    });
    Handles::redirect(frame, from);
    Handles::redirect(slot, to);
  }

  // A worker's failure at one frame is only logged.
  Result<> step_or_reject(Timeout timeout) try {
    work_failed = false;
    return step(timeout);
  } catch (const std::exception& error) {
    if (!work_failed || input.delivery() != Delivery::worker || ++failures >= kMaxFailuresInARow) throw;
    engine::log_warning("a stage rejected a frame, as its work threw " + engine::quote(error.what()));
    return Result<>(std::monostate());
  }

  // Ends the output as the last step has shown the input to end. May be called again after a timeout.
  Result<> conclude(const Result<>& last, Timeout timeout) {
    if (last.outcome() != Outcome::failed) return output.finish(timeout);
    // Lost frames have been passed on, and subscribers end as their deliveries say.
    const bool only_lost =
        last.cause() == ErrorCause::frames_lost &&
        std::ranges::count(input.accounts(), Account::State::unknown, &Account::state) == 0;
    Result<> ended = only_lost ? output.finish(timeout) : output.fail(last.message(), timeout);
    return ended.outcome() == Outcome::timed_out ? ended : last;
  }
};

Stage::Stage(Subscriber input, Publisher output, Work work, std::vector<CudaStream> streams) {
  if (!work) engine::fail(ErrorCode::invalid_argument, "a stage needs work to do");
  if (streams.empty()) streams.push_back(nullptr);
  parts_ = std::make_unique<Parts>(std::move(input), std::move(output), std::move(work), std::move(streams));
}

Stage::Stage(Stage&& other) noexcept = default;

Stage& Stage::operator=(Stage&& other) noexcept {
  Stage taken(std::move(other));
  std::swap(parts_, taken.parts_);
  return *this;
}

Stage::~Stage() {
  engine::abandon_if_inherited(parts_);
}

Subscriber& Stage::input() {
  return pipeline::live(parts_, kMovedStage).input;
}

Publisher& Stage::output() {
  return pipeline::live(parts_, kMovedStage).output;
}

Result<> Stage::step(Timeout timeout) {
  return pipeline::live(parts_, kMovedStage).step(timeout);
}

// The output goes first, so that its subscribers do not take this for the stream's end.
void Stage::abort() {
  output().abort();
  input().abort();
}

Result<> Stage::run() {
  Parts& parts = pipeline::live(parts_, kMovedStage);
  Result<> last(std::monostate{});
  while (last) last = parts.step_or_reject(kForever);
  return parts.conclude(last, kForever);
}

void Stage::use_graph() {
  pipeline::live(parts_, kMovedStage).wants_graph = true;
}

// No one descriptor shows that a slot or a frame has come for any of them, so it polls, and backs off.
Result<> Stage::run_together(std::span<Stage> stages) {
  struct Progress {
    Parts* parts;
    Result<> last{std::monostate()};
    std::optional<Result<>> outcome{};
  };
  std::vector<Progress> all;
  for (Stage& stage : stages) {
    all.push_back({&pipeline::live(stage.parts_, kMovedStage)});
    // The stage before it would wait for its verdict, on the only thread.
    if (all.size() > 1 && stage.input().delivery() == Delivery::worker)
      engine::fail(ErrorCode::invalid_argument,
                   "of stages that run together, only the first can be a worker");
  }
  engine::Backoff backoff;
  for (std::size_t over = 0; over < all.size();) {
    bool moved = false;
    for (Progress& one : all) {
      if (one.outcome) continue;
      if (one.last.outcome() <= Outcome::timed_out) one.last = one.parts->step_or_reject({});
      moved = moved || one.last;
      if (one.last.outcome() <= Outcome::timed_out) continue;
      if (Result<> outcome = one.parts->conclude(one.last, {}); outcome.outcome() != Outcome::timed_out) {
        one.outcome = std::move(outcome);
        ++over;
      }
    }
    const Time look_at = backoff.next(Clock::now(), true, moved);
    if (!moved) std::this_thread::sleep_until(look_at);
  }
  for (const Progress& one : all) {
    if (one.outcome && !*one.outcome) return *one.outcome;
  }
  return Result<>(std::monostate());
}

}  // namespace framecast
