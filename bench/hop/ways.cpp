// Framecast's ways, each as docs/gpu.md has a user write it.
#include "end.hpp"

namespace framecast::bench {
namespace {

struct Loop {
  Subscriber input;
  Publisher output;
};

Loop open_loop(const HopEnd& end, bool early) {
  Publisher output = end.client.publisher(
      end.leads ? "hop/there" : "hop/back",
      {.frame_bytes = kHopBytes, .memory = Memory::cuda(), .transport = Transport::local, .busy_poll = true});
  end.meet();
  Subscriber input = end.client.subscriber(end.leads ? "hop/back" : "hop/there",
                                           {.memory = Memory::cuda(), .busy_poll = true, .early = early});
  if (input.path().value_or(Path()).early != early)
    engine::fail(ErrorCode::unavailable, "there is no early delivery");
  end.meet();
  return {std::move(input), std::move(output)};
}

void close_loop(const HopEnd& end, Subscriber& input, Publisher& output) {
  succeed(cudaStreamSynchronize(end.stream));
  output.flush(kHopPatience).check();
  end.meet();
  if (const std::string loss = input.loss(); !loss.empty()) throw Error(ErrorCode::failed, loss);
  input.close();
  output.finish(kHopPatience).check();
}

void by_stage(const HopEnd& end, bool early, bool graph) {
  auto [input, output] = open_loop(end, early);
  Stage stage(std::move(input), std::move(output),
              [&](Stage::Job& job) { launch_hop(job.input.data(), job.output.data(), end.log, job.stream); },
              {end.stream});
  if (graph) stage.use_graph();
  const auto step_until = [&](std::uint32_t frames) {
    while (stage.input().stats().delivered < frames) {
      for (auto steps = frames - stage.input().stats().delivered; steps > 0; --steps)
        stage.step(kHopPatience).check();
    }
  };
  if (end.leads) {
    Slot slot = *stage.output().acquire(kHopPatience, end.stream);
    launch_hop(nullptr, slot.data(), end.log, end.stream);
    stage.output().publish(std::move(slot));
  }
  step_until(1);  // The capture waits for the GPU.
  end.start();
  step_until(end.frames);
  close_loop(end, stage.input(), stage.output());
}

}  // namespace

void framecast_plain(const HopEnd& end) {
  by_stage(end, false, false);
}

void framecast_early(const HopEnd& end) {
  by_stage(end, true, false);
}

void framecast_graph(const HopEnd& end) {
  by_stage(end, true, true);
}

void framecast_resident(const HopEnd& end) {
  auto [input, output] = open_loop(end, false);
  Resident resident({&input, &output}, end.stream);
  end.start();
  launch_resident(resident, end.leads, end.frames, end.log, end.stream);
  resident.wait(kHopPatience).check();
  close_loop(end, input, output);
}

}  // namespace framecast::bench
