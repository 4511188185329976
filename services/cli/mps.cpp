// `framecast mps`: a command under an MPS server of its own.
#include <fcntl.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "cli/commands.hpp"
#include "cli/process.hpp"
#include "engine/fail.hpp"
#include "engine/fd.hpp"
#include "engine/text.hpp"

namespace framecast::cli {
namespace {

constexpr const char* kControl = "nvidia-cuda-mps-control";
constexpr Duration kStartLimit = std::chrono::seconds(10);

/// NVIDIA's control daemon, in a folder that only this user can enter. This process's children use it.
class MpsServer : Immovable {
 public:
  MpsServer() {
    for (const char* name : {"CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_LOG_DIRECTORY"})
      setenv(name, folder_.path().c_str(), 1);  // NOLINT(concurrency-mt-unsafe): there is one thread.
  }

  // Clients that the command has left behind get a few seconds.
  ~MpsServer() try {
    if (daemon_ != 0) {
      status_of(start_process({"sh", "-c", fmt::format("echo quit -t 5 | {} >/dev/null", kControl)}, setpgrp),
                true);
      if (!await(kStartLimit, [&] { return status_of(daemon_, false).has_value(); })) kill(daemon_, SIGKILL);
    }
  } catch (const std::exception&) {
    return;  // The daemon ends with this process.
  }

  // It has a process group of its own, so that Ctrl-C ends its clients before it.
  void run() {
    daemon_ = start_process({kControl, "-f"}, [this] {
      setpgrp();
      const engine::Fd log(
          open((folder_.path() / "output").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
      dup2(log.get(), STDOUT_FILENO);
      dup2(log.get(), STDERR_FILENO);
    });
    std::optional<int> ended;
    const bool ready = await(kStartLimit, [&] {
      return (ended = status_of(daemon_, false)) || std::filesystem::exists(folder_.path() / "control");
    });
    if (ended) daemon_ = 0;
    if (ended == kCannotRun)
      engine::fail(ErrorCode::unavailable,
                   "cannot start MPS: {} is not on the PATH; it comes with NVIDIA's driver", kControl);
    if (!ended && ready) return;
    std::ifstream output(folder_.path() / "output");
    engine::fail(ErrorCode::unavailable, "cannot start MPS: {} said {}", kControl,
                 engine::quote(std::string(std::istreambuf_iterator<char>(output), {})));
  }

 private:
  TemporaryFolder folder_{"framecast-mps"};
  pid_t daemon_ = 0;
};

}  // namespace

// A terminal signals the command itself, so only what another process sends is passed on.
int mps(const std::vector<std::string>& command) {
  if (command.empty())
    engine::fail(ErrorCode::invalid_argument, "mps needs a command to run, such as: framecast mps ./run.sh");
  MpsServer server;
  server.run();
  sigset_t signals{};
  sigset_t before{};
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  const pid_t child = start_process(command, [&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
  for (siginfo_t sent{};;) {
    if (const std::optional<int> status = status_of(child, false)) return *status;
    if (sigwaitinfo(&signals, &sent) > 0 && sent.si_signo != SIGCHLD && sent.si_code != SI_KERNEL)
      kill(child, sent.si_signo);
  }
}

}  // namespace framecast::cli
