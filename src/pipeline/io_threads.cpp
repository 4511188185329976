#include "pipeline/io_threads.hpp"

#include "engine/host.hpp"

namespace framecast::pipeline {
namespace {

constexpr std::size_t kMaxUsualThreads = 8;
// A smaller part saves less time than its thread takes to wake.
constexpr std::size_t kLeastPartBytes = 1U << 20U;
// A thread takes this many streams before another starts.
constexpr long kStreamsPerThread = 4;

}  // namespace

std::size_t IoThreads::usual_count() {
  return std::clamp<std::size_t>(engine::usable_cores() / 2, 1, kMaxUsualThreads);
}

std::uint32_t IoThreads::stripes_for(std::size_t frame_bytes, std::size_t threads) {
  if (threads == 0) threads = std::clamp<std::size_t>(frame_bytes / kLeastPartBytes, 1, usual_count());
  return static_cast<std::uint32_t>(threads);
}

std::shared_ptr<engine::Loop> IoThreads::first(std::optional<unsigned> node) {
  return least_busy(node, 1);
}

std::shared_ptr<engine::Loop> IoThreads::least_busy(std::optional<unsigned> node, std::size_t most) {
  const std::lock_guard lock(mutex_);
  Loops& loops = for_streams_[node];
  const auto streams = [](const std::shared_ptr<engine::Loop>& loop) { return loop.use_count() - 1; };
  const std::span allowed = std::span(loops).first(std::min(most, loops.size()));
  const auto found = std::ranges::min_element(allowed, {}, streams);
  if (found != allowed.end() && (loops.size() >= most || streams(*found) < kStreamsPerThread)) return *found;
  try {
    return loops.emplace_back(std::make_shared<engine::Loop>(node));
  } catch (const std::exception&) {  // The process has its limit of threads, or of descriptors.
    if (found == allowed.end()) throw;
    return *found;
  }
}

IoThreads::Stripes::Stripes(IoThreads& owner, std::vector<std::optional<unsigned>> nodes, std::size_t most,
                            std::function<void()> wake_lead)
    : owner_(owner), nodes_(std::move(nodes)), most_(most), wake_lead_(std::move(wake_lead)) {
  if (std::ranges::adjacent_find(nodes_, std::not_equal_to()) != nodes_.end())
    most_ = std::min(round_up(most_, nodes_.size()), limits::kThreads);
}

// Each end starts where the last one stopped, so that those with few stripes do not all have the same
// threads.
void IoThreads::Stripes::add(std::size_t stripe, engine::Task& task) {
  if (engine::Loop*& loop = loops_.at(stripe % most_); loop == nullptr) {
    const std::lock_guard lock(owner_.mutex_);
    if (!first_) first_ = owner_.next_for_stripes_;
    ++owner_.next_for_stripes_;
    const std::optional<unsigned> node = nodes_[stripe % nodes_.size()];
    Loops& loops = owner_.for_stripes_[node];
    const std::size_t place = (first_.value_or(0) + stripe % most_) % std::max(most_, usual_count());
    if (loops.size() <= place) loops.resize(place + 1);
    if (!loops[place]) loops[place] = std::make_shared<engine::Loop>(node, engine::Loop::Cores::of_process);
    loop = loops[place].get();
  }
  loop_of(stripe).add(task);
}

}  // namespace framecast::pipeline
