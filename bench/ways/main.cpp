// Runs trials of any way, in turn and with the same processes, and prints a line of JSON for each.
//
//   framecast-bench-ways '[{"way": "flag", "sizes": [8]}, ...]' [NAMESPACE...]
//
// A trial's fields are those of services/bench/trial.hpp. Each follower enters the network namespace that is
// given for its place. It multicasts, so run it only in a private network, as bench/compare.py does.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>

#include "bench/drive.hpp"
#include "bench/sdk_kit.hpp"
#include "ways.hpp"

namespace framecast::bench {
namespace {

Way way_named(const Trial& trial) {
  const std::string& name = trial.way;
  const bool host = trial.memory == "host";
  if (name == "flag" && host) return host_flag_way();
  if (name == "raw" || name == "raw-window") return raw_socket_way();
  if (name == "raw-stripes" || name == "raw-checked") return raw_stripes_way();
  if (name == "raw-packed") return raw_packed_way();
#ifdef FRAMECAST_HAS_CUDA
  if (name == "flag") return gpu_flag_way();
  if (name == "host-staged") return host_staged_way();
  if (name == "rendezvous" || name == "rendezvous-cached") return rendezvous_way(name != "rendezvous");
#endif
  if (name == "cyclone") return cyclone_way();
  if (name == "iceoryx") return iceoryx_way();
  if (name == "zeromq") return zeromq_way();
  engine::fail(ErrorCode::invalid_argument, "this build has no way called {}", engine::quote(name));
}

// For the second, the caller names a daemon that has TLS.
bool is_framecast(const Trial& trial) {
  return trial.way == "framecast" || trial.way == "sealed";
}

class EveryKit final : public SdkKit {
 public:
  explicit EveryKit(Commons& commons)
      : SdkKit([] { return Client::connect({.timeout = kPatience}); }, {}), commons_(commons) {}

  std::unique_ptr<Payloads> payloads(const Trial& trial) override {
    return std::make_unique<WorkerPayloads>(trial);
  }

  std::unique_ptr<Source> source(const Trial& trial, Payloads& payloads) override {
    if (is_framecast(trial)) return SdkKit::source(trial, payloads);
    return way_named(trial).source({trial, payloads, commons_, 0});
  }

  std::unique_ptr<Sink> sink(const Trial& trial, Payloads& payloads, std::size_t place) override {
    if (is_framecast(trial)) return SdkKit::sink(trial, payloads, place);
    return way_named(trial).sink({trial, payloads, commons_, place});
  }

 private:
  Commons& commons_;
};

void run_trials(const std::vector<Trial>& trials, std::span<char*> namespaces) {
  const std::size_t followers = std::ranges::max(trials, {}, &Trial::subscribers).subscribers;
  if (followers > Commons::kMaxFollowers) engine::fail(ErrorCode::invalid_argument, "too many subscribers");
  void* shared = mmap(nullptr, Commons::kBytes + Commons::kArenaBytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  engine::check(shared == MAP_FAILED ? -1 : 0, "map shared memory");
  Commons& commons = *new (shared) Commons();
  cli::Children children;
  Lines lines = fork_followers(children, followers, [&](std::size_t place) {
    if (place < namespaces.size()) {
      const engine::Fd network(engine::check(open(namespaces[place], O_RDONLY), "open a namespace"));
      engine::check(setns(network.get(), CLONE_NEWNET), "enter a namespace");
    }
    return std::make_unique<EveryKit>(commons);
  });
  EveryKit kit(commons);
  for (const Trial& trial : trials) {
    fmt::print("{}\n", lead(trial, kit, lines).dump());
    std::ignore = std::fflush(stdout);
  }
  lines.clear();
  children.wait();
}

}  // namespace
}  // namespace framecast::bench

int main(int argc, char** argv) try {
  using namespace framecast::bench;
  if (argc < 2) throw std::invalid_argument("give a list of trials, in JSON");
  run_trials(Json::parse(argv[1]).get<std::vector<Trial>>(), {argv + 2, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
