// The least that each way of starting the next kernel costs, with one buffer each way and no accounts.
#include "end.hpp"
#include "engine/cuda/queues.hpp"

namespace framecast::bench {
namespace {

using engine::cuda::check;
using engine::cuda::driver;

std::uint32_t* flag_of(Mail& mail) {
  return reinterpret_cast<std::uint32_t*>(&mail.flag);
}

void set_flag(const HopEnd& end, bool on_gpu, std::uint32_t count) {
  check(driver().cuStreamWriteValue32(end.stream, reinterpret_cast<CUdeviceptr>(&end.out(on_gpu).flag), count,
                                      0),
        "set a flag");
}

void launch(const HopEnd& end, bool first = false) {
  launch_hop(first ? nullptr : end.in(true).frame.data(), end.out(true).frame.data(), end.log, end.stream);
}

// A CPU queues its work on a frame only once the other has queued that frame, as with any real source.
template <class Queue>
void in_step(const HopEnd& end, Queue queue) {
  end.start();
  if (end.leads) {
    launch(end, true);
    set_flag(end, true, 1);
    end.out(false).queued = 1;
  }
  for (std::uint32_t frame = 1; frame <= end.frames; ++frame) {
    spin_until([&] { return end.in(false).queued >= frame; });
    queue(frame);
    end.out(false).queued = frame + end.lead();
  }
}

void polled(const HopEnd& end, bool staged) {
  end.start();
  for (std::uint32_t frame = 1 - end.lead(); frame <= end.frames; ++frame) {
    spin_until([&] { return end.in(false).flag >= frame; });
    if (staged && frame > 0)
      engine::cuda::copy_by_engine({end.in(true).frame.data(), end.in(false).frame.data(), kHopBytes},
                                   end.stream);
    launch(end, frame == 0);
    if (staged)
      engine::cuda::copy_by_engine({end.out(false).frame.data(), end.out(true).frame.data(), kHopBytes},
                                   end.stream);
    set_flag(end, false, frame + end.lead());
  }
}

}  // namespace

void flag_floor(const HopEnd& end) {
  polled(end, false);
}

void host_staged(const HopEnd& end) {
  polled(end, true);
}

void stream_wait_floor(const HopEnd& end) {
  in_step(end, [&](std::uint32_t frame) {
    check(driver().cuStreamWaitValue32(end.stream, reinterpret_cast<CUdeviceptr>(&end.in(true).flag), frame,
                                       CU_STREAM_WAIT_VALUE_GEQ),
          "wait for a flag");
    launch(end);
    set_flag(end, true, frame + end.lead());
  });
}

void graph_floor(const HopEnd& end) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  succeed(cudaStreamBeginCapture(end.stream, cudaStreamCaptureModeThreadLocal));
  launch_wait(flag_of(end.in(true)), end.log, end.stream);
  launch(end);
  launch_signal(flag_of(end.out(true)), end.lead(), end.log, end.stream);
  succeed(cudaStreamEndCapture(end.stream, &graph));
  succeed(cudaGraphInstantiate(&replay, graph, 0));
  in_step(end, [&](std::uint32_t) { succeed(cudaGraphLaunch(replay, end.stream)); });
  cudaGraphExecDestroy(replay);
  cudaGraphDestroy(graph);
}

void resident_floor(const HopEnd& end) {
  end.start();
  if (end.leads) {
    launch(end, true);
    set_flag(end, true, 1);
  }
  launch_resident_floor(flag_of(end.in(true)), end.in(true).frame.data(), flag_of(end.out(true)),
                        end.out(true).frame.data(), end.lead(), end.frames, end.log, end.stream);
}

}  // namespace framecast::bench
