// Five stages in one process: a kernel writes each frame, and five more each check it and write the next.
#include <fmt/format.h>

#include <deque>

#include "end.hpp"
#include "median.hpp"

namespace framecast::bench {
namespace {

constexpr std::uint32_t kStages = 5;
constexpr std::uint32_t kFrames = 2000;

/// A stream and a log for the source and for each stage.
class Chain : Immovable {
 public:
  explicit Chain(bool one_stream) {
    for (std::uint32_t place = 0; place <= kStages; ++place) {
      if (place == 0 || !one_stream)
        succeed(cudaStreamCreateWithFlags(&own_.emplace_back(), cudaStreamNonBlocking));
      streams.push_back(own_.back());
      const std::array<std::uint32_t, 4> start{place == 0 ? 1 : place - 1, 0, 0, 0};
      succeed(cudaMemcpy(logs.emplace_back(allocate_on_gpu<HopLog>()).get(), start.data(), sizeof start,
                         cudaMemcpyDefault));
    }
    succeed(cudaDeviceSynchronize());
  }
  ~Chain() { std::ranges::for_each(own_, cudaStreamDestroy); }

  /// Microseconds for one frame alone, until the last kernel has finished, and for each of many back to back.
  std::pair<double, double> time(const std::function<void()>& send) const {
    std::vector<double> alone;
    while (alone.size() < kFrames) {
      const Time start = Clock::now();
      send();
      succeed(cudaStreamSynchronize(streams.back()));
      alone.push_back(1e6 * to_seconds(Clock::now() - start));
    }
    const Time start = Clock::now();
    for (std::uint32_t frame = 0; frame < kFrames; ++frame) send();
    succeed(cudaStreamSynchronize(streams.back()));
    const double each = 1e6 * to_seconds(Clock::now() - start) / kFrames;
    for (const std::shared_ptr<HopLog>& log : std::span(logs).subspan(1)) {
      std::array<std::uint32_t, 4> head{};
      succeed(cudaMemcpy(head.data(), log.get(), sizeof head, cudaMemcpyDefault));
      if (head[2] != 2 * kFrames || head[3] != 0)
        engine::fail(ErrorCode::failed, "a stage read a wrong frame, or too few");
    }
    return {median(alone), each};
  }

  std::vector<cudaStream_t> streams;
  std::vector<std::shared_ptr<HopLog>> logs;

 private:
  std::deque<cudaStream_t> own_;
};

// Each frame has buffers of its own, so it needs no events on the way back.
std::pair<double, double> by_events() {
  const Chain chain(false);
  const auto buffers = allocate_on_gpu<std::byte>(std::size_t{2} * kFrames * (kStages + 1) * kHopBytes);
  std::array<cudaEvent_t, kStages + 1> events{};
  for (cudaEvent_t& event : events) succeed(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  std::byte* next = buffers.get();
  const auto times = chain.time([&] {
    for (std::uint32_t place = 0; place <= kStages; ++place, next += kHopBytes) {
      if (place > 0) cudaStreamWaitEvent(chain.streams[place], events.at(place - 1), 0);
      launch_hop(place > 0 ? next - kHopBytes : nullptr, next, chain.logs[place].get(), chain.streams[place]);
      cudaEventRecord(events.at(place), chain.streams[place]);
    }
  });
  std::ranges::for_each(events, cudaEventDestroy);
  return times;
}

std::pair<double, double> by_stages(const Client& client, bool one_stream) {
  const Chain chain(one_stream);
  const auto open = [&](std::uint32_t place) {
    return client.publisher(
        fmt::format("chain/{}", place),
        {.frame_bytes = kHopBytes, .memory = Memory::cuda(), .transport = Transport::local});
  };
  Publisher source = open(0);
  std::vector<Stage> stages;
  for (std::uint32_t place = 1; place <= kStages; ++place) {
    stages.emplace_back(
        client.subscriber(fmt::format("chain/{}", place - 1), {.memory = Memory::cuda(), .early = true}),
        open(place),
        [log = chain.logs[place].get()](Stage::Job& job) {
          launch_hop(job.input.data(), job.output.data(), log, job.stream);
        },
        std::vector<CudaStream>{chain.streams[place]});
    stages.back().step(kHopPatience).check();  // That its publisher has joined.
  }
  const auto times = chain.time([&] {
    Slot slot = *source.acquire(kHopPatience, chain.streams[0]);
    launch_hop(nullptr, slot.data(), chain.logs[0].get(), chain.streams[0]);
    source.publish(std::move(slot));
    for (Stage& stage : stages) stage.step(kHopPatience).check();
  });
  source.finish(kHopPatience).check();
  Stage::run_together(stages).check();
  return times;
}

}  // namespace

void measure_chains(const Client& client) {
  std::array<std::vector<double>, 6> samples;
  for (int round = 0; round < kRounds; ++round) {
    const std::array times{by_events(), by_stages(client, true), by_stages(client, false)};
    for (std::size_t way = 0; way < times.size(); ++way) {
      samples.at(2 * way).push_back(times.at(way).first);
      samples.at(2 * way + 1).push_back(times.at(way).second);
    }
  }
  std::size_t place = 0;
  for (const char* way : {"events", "framecast, one stream", "framecast, a stream each"}) {
    for (const char* test : {"alone", "back to back"}) {
      fmt::print(R"({{"work": "five stages", "way": "{}", "test": "{}", "p50_us": {:.1f}}})"
                 "\n",
                 way, test, median(samples.at(place++)));
    }
  }
}

}  // namespace framecast::bench
