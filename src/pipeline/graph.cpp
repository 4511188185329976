#include "engine/backoff.hpp"
#include "engine/fail.hpp"
#include "pipeline/graph_core.hpp"
#include "pipeline/publish/core.hpp"
#include "pipeline/subscribe/subscriber_core.hpp"

namespace framecast {
namespace pipeline {
namespace {

Graph::Ends with_sizes(Graph::Ends ends) {
  using engine::fail;
  if (ends.input == nullptr && ends.output == nullptr)
    fail(ErrorCode::invalid_argument, "a graph needs an input or an output");
  const Memory memory = ends.input != nullptr ? ends.input->memory() : ends.output->memory();
  if (memory.kind != Memory::Kind::cuda || (ends.output != nullptr && ends.output->memory() != memory))
    fail(ErrorCode::invalid_argument, "a graph's input and output must be in the memory of one GPU");
  if (ends.input == nullptr) ends.input_bytes = 0;
  if (ends.input != nullptr && ends.input_bytes == 0) {
    const Result<Description> description = ends.input->description({});
    if (!description)
      fail(ErrorCode::invalid_argument, "a graph needs input_bytes, as its input has no publisher yet");
    ends.input_bytes = description->frame_bytes;
  }
  const std::size_t largest = ends.output != nullptr ? ends.output->description().frame_bytes : 0;
  if (ends.output_bytes > largest)
    fail(ErrorCode::invalid_argument, "a graph's output of {} B is too large for slots of {} B",
         ends.output_bytes, largest);
  if (ends.output_bytes == 0) ends.output_bytes = largest;
  return ends;
}

}  // namespace

GraphCore::GraphCore(const Graph::Ends& ends, CudaStream stream)
    : ends_(with_sizes(ends)),
      keeps_device_(ends.output != nullptr ? std::shared_ptr<void>(Handles::core_of(*ends.output))
                                           : Handles::core_of(*ends.input)),
      device_(ends.output != nullptr ? Handles::core_of(*ends.output)->device()
                                     : Handles::core_of(*ends.input)->device()),
      gates_(device_.gates(ends_.input_bytes, ends_.output_bytes)),
      order_(device_, *gates_, stream),
      stepper_(ends.input, ends.output) {
  device_.check_stream(stream);
  if (ends.output != nullptr) Handles::core_of(*ends.output)->prepare_tail(stream, false);
}

void GraphCore::Order::aim(CudaGraph graph, const Frame* frame, const Slot* slot) {
  graph_ = graph;
  from_ = frame != nullptr ? frame->as<std::byte>() : nullptr;
  to_ = slot != nullptr ? slot->as<std::byte>() : nullptr;
}

void GraphCore::Order::submit_wait(const engine::Wait& wait) {
  if (!wait.may_spin || waits_.size() == engine::Gates::kMaxWaits) return StreamOrder::submit_wait(wait);
  waits_.push_back(wait);
}

void GraphCore::Order::submit_signals(std::span<const engine::Signal> signals) {
  gates_.launch(graph_, {from_, to_, waits_, signals}, stream());
  waits_.clear();
}

Result<> GraphCore::launch(CudaGraph graph, Frame* frame, Slot* slot) try {
  if (frame != nullptr && frame->size() != ends_.input_bytes) {
    engine::fail(ErrorCode::invalid_argument, "frame {} has {} B, and the graph was captured for {} B",
                 frame->sequence(), frame->size(), ends_.input_bytes);
  }
  FrameOptions options = stepper_.options_for(frame);
  options.bytes = ends_.output_bytes;
  order_.aim(graph, frame, slot);
  return stepper_.finish(frame, slot, order_, options);
} catch (const Error&) {
  order_.discard();
  order_.forget_waits();
  throw;
}

Result<> GraphCore::replay(CudaGraph graph, Timeout timeout) {
  if (gates_->failure() != 0)
    return Result<>(Outcome::failed,
                    "a graph waited a minute for another process's kernel, and has given up");
  engine::Backoff backoff;
  for (Time deadline{}; !gates_->has_room();) {
    const Time now = Clock::now();
    if (deadline == Time()) deadline = deadline_after(now, std::max(timeout, Timeout()));
    if (now >= deadline) return Result<>(Outcome::timed_out, "the GPU has yet to finish earlier replays");
    device_.check_health();
    std::this_thread::sleep_until(backoff.next(now, true, false));
  }
  const auto process = [&](Frame* frame, Slot* slot) { return launch(graph, frame, slot); };
  return stepper_.step(timeout, order_, order_, std::ref(process));
}

}  // namespace pipeline

constexpr const char* kMovedGraph = "graph was moved from";

Graph::Graph(const Ends& ends, CudaStream stream)
    : core_(std::make_unique<pipeline::GraphCore>(ends, stream)) {}
Graph::Graph(Graph&& other) noexcept = default;

Graph& Graph::operator=(Graph&& other) noexcept {
  Graph taken(std::move(other));
  std::swap(core_, taken.core_);
  return *this;
}

Graph::~Graph() {
  engine::abandon_if_inherited(core_);
}

const void* Graph::input() const {
  return pipeline::live(core_, kMovedGraph).gates().input();
}

void* Graph::output() const {
  return pipeline::live(core_, kMovedGraph).gates().output();
}

void Graph::begin(CudaStream capturing) {
  pipeline::live(core_, kMovedGraph).gates().add_entry(capturing);
}

void Graph::end(CudaStream capturing) {
  pipeline::live(core_, kMovedGraph).gates().add_exit(capturing);
}

Result<> Graph::replay(CudaGraph graph, Timeout timeout) {
  return pipeline::live(core_, kMovedGraph).replay(graph, timeout);
}

}  // namespace framecast
