// A hop with a kernel at each end. Two processes pass a 4 KiB frame back and forth, and each kernel checks
// every word and writes the next frame. A hop is half the time from one of the leader's kernels to its next,
// by the GPU's clock. Run it as it is, and under `framecast mps`. It prints a line of JSON for each way.
#include <fmt/format.h>
#include <sys/mman.h>

#include <numeric>

#include "cli/children.hpp"
#include "end.hpp"
#include "engine/net/interface.hpp"
#include "median.hpp"
#include "support/kernels.hpp"

namespace framecast::bench {
namespace {

constexpr std::uint32_t kFramesAhead = 150;  // The driver's queue has room for these.
constexpr std::uint32_t kHoldMs = 20;

struct HopWay {
  const char* name;
  void (*run)(const HopEnd&);
  bool ahead = false;
  bool spins = false;
};

constexpr std::array<HopWay, 13> kWays{{{"flag floor", flag_floor},
                                        {"host-staged", host_staged},
                                        {"framecast", framecast_plain},
                                        {"stream-wait floor", stream_wait_floor},
                                        {"framecast early", framecast_early},
                                        {"stream-wait floor", stream_wait_floor, true},
                                        {"framecast early", framecast_early, true},
                                        {"graph floor", graph_floor, false, true},
                                        {"framecast graph", framecast_graph},
                                        {"graph floor", graph_floor, true, true},
                                        {"framecast graph", framecast_graph, true},
                                        {"resident floor", resident_floor, false, true},
                                        {"framecast resident", framecast_resident, false, true}}};

// Returns the leader's hops, in microseconds, from the last three quarters of the run.
std::vector<double> run_once(HopEnd& end, const HopWay& way, bool mps) {
  end.ahead = way.ahead;
  end.frames = way.ahead || !mps ? kFramesAhead : kMaxHops;
  const auto log = std::make_unique<HopLog>(HopLog{end.lead() + 1, 2, 0, 0, {}});
  succeed(cudaMemcpy(end.log, log.get(), sizeof *log, cudaMemcpyDefault));
  succeed(cudaMemset(&end.in(true), 0, sizeof(Mail)));
  succeed(cudaDeviceSynchronize());
  end.in(false).flag = end.in(false).queued = 0;
  end.meet();
  way.run(end);
  succeed(cudaStreamSynchronize(end.stream));
  end.meet();
  succeed(cudaMemcpy(log.get(), end.log, sizeof *log, cudaMemcpyDefault));
  if (log->frames != end.frames || log->wrong != 0)
    engine::fail(ErrorCode::failed, "{} read {} of {} frames, and {} wrong parts", way.name, log->frames,
                 end.frames, log->wrong);
  std::vector<double> hops;
  for (std::uint32_t frame = end.frames / 4; frame + 1 < end.frames; ++frame)
    hops.push_back(static_cast<double>(log->started_ns[frame + 1] - log->started_ns[frame]) / 2000);
  return hops;
}

void run_end(bool leads, HopCommons& commons) {
  succeed(cudaHostRegister(&commons, sizeof commons, cudaHostRegisterMapped));
  load_hop_kernels();
  test::launch_dawdle(0, nullptr);
  const bool mps = engine::list_gpus().front().mps;
  const auto own_mail = allocate_on_gpu<Mail>(2 * sizeof(Mail));
  const auto log = allocate_on_gpu<HopLog>();
  const Client client = Client::connect({.control = "embedded"});
  HopEnd end{leads, commons, own_mail.get(), nullptr, log.get(), client};
  succeed(cudaStreamCreateWithFlags(&end.stream, cudaStreamNonBlocking));
  if (leads) succeed(cudaIpcGetMemHandle(&commons.gpu_mail, end.gpu_mail));
  end.meet();
  if (!leads)
    succeed(cudaIpcOpenMemHandle(reinterpret_cast<void**>(&end.gpu_mail), commons.gpu_mail,
                                 cudaIpcMemLazyEnablePeerAccess));

  std::array<std::vector<double>, kWays.size()> hops;
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t way = 0; way < kWays.size(); ++way) {
      if (mps || !kWays.at(way).spins)
        std::ranges::copy(run_once(end, kWays.at(way), mps), std::back_inserter(hops.at(way)));
    }
  }
  for (std::size_t way = 0; leads && way < kWays.size(); ++way) {
    std::vector<double>& all = hops.at(way);
    if (all.empty()) continue;
    std::ranges::sort(all);
    fmt::print(
        R"({{"work": "hop", "mps": {}, "way": "{}", "queued_ahead": {}, "p50_us": {:.2f}, "p99_us": {:.2f}, "mean_us": {:.2f}}})"
        "\n",
        mps, kWays.at(way).name, kWays.at(way).ahead, median(all), all[all.size() * 99 / 100],
        std::reduce(all.begin(), all.end()) / static_cast<double>(all.size()));
  }
  end.meet();
  if (leads && !mps) measure_chains(client);
}

}  // namespace

void HopEnd::start() const {
  if (ahead && leads) test::launch_dawdle(kHoldMs, stream);
  meet();
}

}  // namespace framecast::bench

int main() try {
  using namespace framecast;
  void* commons =
      mmap(nullptr, sizeof(bench::HopCommons), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (commons == MAP_FAILED) engine::fail(ErrorCode::exhausted, "cannot map shared memory");
  engine::enter_private_network();
  cli::Children children;
  for (const bool leads : {true, false})
    children.start([&] { bench::run_end(leads, *static_cast<bench::HopCommons*>(commons)); });
  return children.wait() ? 0 : 1;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
