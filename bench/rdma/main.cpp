// One trial of the rdma transport over a stand-in, in one process. Its figures are CPU and GPU costs, and say
// nothing of a fabric.
//
//   framecast-bench-rdma TRIAL
//
// The trial's way is one of these, and its memory is the subscriber's:
// - null: the queue pair moves headers alone. On a GPU the placement kernel runs; the host copies nothing.
// - stand-in: payloads move too, from host memory, and are checked.
// - garbling: payloads are checked and yet do not move, which shows that the check can fail.
// - contended: as stand-in, beside a process whose kernels keep the GPU busy.
#include "../ways/ways.hpp"
#include "bench/drive.hpp"
#include "bench/sdk_kit.hpp"
#include "engine/host_device.hpp"
#include "fast_wire.hpp"
#include "pipeline/runtime.hpp"
#include "support/in_process_control.hpp"

namespace framecast::bench {
namespace {

/// A stand-in for a GPU whose copies cost the CPU nothing.
class IdleDevice final : public engine::HostDevice {
  struct Queue final : engine::CopyQueue {
    void submit(std::span<const engine::Move> /*batch*/) override { ++batches; }
    std::uint64_t finished() override { return batches; }
    std::uint64_t batches = 0;
  };

  std::unique_ptr<engine::CopyQueue> copy_queue(Route /*route*/) override {
    return std::make_unique<Queue>();
  }
};

/// There are no bytes to compare.
class NoPayloads final : public Payloads {
  using Payloads::Payloads;
  void write(const Parcel& /*parcel*/) override {}
  void check(const Parcel& /*parcel*/) override {}
};

class StandInKit final : public SdkKit {
 public:
  StandInKit(const std::shared_ptr<control::Control>& control, const Trial& trial, std::string memory)
      : SdkKit(
            [control, null = trial.way == "null"] {
              return pipeline::Runtime::make_client(
                  control, {}, [null](Memory kind) -> std::shared_ptr<engine::Device> {
                    return null && kind == Memory::host() ? std::make_shared<IdleDevice>()
                                                          : engine::open_device(kind);
                  });
            },
            {}),
        memory_(std::move(memory)) {}

  std::unique_ptr<Payloads> payloads(const Trial& trial) override {
    if (trial.way == "null") return std::make_unique<NoPayloads>(trial, test::memory_of(memory_));
    Trial own = trial;
    own.memory = memory_;
    return std::make_unique<WorkerPayloads>(own);
  }

 private:
  std::string memory_;
};

void compute_on_gpu(Line& line, const Trial& trial) {
  constexpr std::size_t kBytes = 64U << 20U;
  const std::vector<std::byte> reference = test::random_bytes(kBytes);
  const auto worker = test::make_worker("cuda", reference);
  const engine::Buffer buffer = worker->allocate(kBytes);
  line.say(true);
  for (const Time begun = Clock::now(); to_seconds(Clock::now() - begun) < trial.seconds + 60;
       worker->failures()) {
    for (int launch = 0; launch < 256; ++launch) worker->write(buffer.data(), 0, kBytes);
  }
}

Json run_trial(Trial trial) {
  engine::enter_private_network();
  cli::Children children;
  if (trial.way == "contended") {
    const auto ends = open_near_line();
    children.start([&] { compute_on_gpu(*ends.second, trial); });
    ends.first->hear();
  }
  trial.transport = Transport::rdma;
  const bool gpu = trial.memory == "cuda";
  const bool null = trial.way == "null";
  const test::StandInFabric fabric({});
  const FastWire wire(null || trial.way == "garbling" ? FastWire::Payloads::stay
                      : gpu                           ? FastWire::Payloads::by_gpu
                                                      : FastWire::Payloads::by_cpu);
  const auto control = std::make_shared<test::InProcessControl>();
  auto ends = open_near_line();
  const std::jthread follower([&] {
    StandInKit kit(control, trial, trial.memory);
    follow(*ends.second, kit);
  });
  Lines lines;
  lines.push_back(std::move(ends.first));
  StandInKit kit(control, trial, gpu && !null ? "pinned" : trial.memory);
  Json result = lead(trial, kit, lines);
  const FastWire::Counters counters = FastWire::counters();
  const mcast::Layout layout = mcast::Layout{static_cast<std::uint32_t>(trial.largest())}.fit(
      test::FabricSettings().mtu, mcast::kRdmaAlignment);
  result.update({{"fragments_per_second",
                  result["frames_per_second"].get<double>() * layout.fragments(layout.frame_bytes)},
                 {"overruns", counters.overruns},
                 {"most_posted", counters.max_posted}});
  if (null) result["checked"] = 0;
  return result;
}

}  // namespace
}  // namespace framecast::bench

int main(int argc, char** argv) try {
  using namespace framecast::bench;
  if (argc != 2) throw std::invalid_argument("give one trial, in JSON");
  fmt::print("{}\n", run_trial(Json::parse(argv[1]).get<Trial>()).dump());
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
