#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <functional>
#include <vector>

#include "engine/basics.hpp"
#include "engine/fail.hpp"
#include "engine/fd.hpp"

namespace framecast::cli {

/// Forked processes that never outlive their parent. Start them before any thread, and before CUDA.
class Children : Immovable {
 public:
  Children() = default;
  ~Children() {
    for (const pid_t child : running_) kill(child, SIGKILL);
    wait();
  }

  /// Runs `work` in a new process, which fails if that throws.
  void start(const std::function<void()>& work) {
    std::ignore = std::fflush(nullptr);
    const pid_t child = engine::check(fork(), "start a process");
    if (child != 0) {
      running_.push_back(child);
      return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int status = 0;
    try {
      work();
    } catch (const std::exception& error) {
      fmt::print(stderr, "framecast: {}\n", error.what());
      status = 1;
    }
    std::ignore = std::fflush(nullptr);
    _exit(status);
  }

  /// Returns whether all succeeded.
  bool wait() {
    bool succeeded = true;
    for (const pid_t child : std::exchange(running_, {})) {
      int status = 0;
      succeeded = waitpid(child, &status, 0) == child && status == 0 && succeeded;
    }
    return succeeded;
  }

 private:
  std::vector<pid_t> running_;
};

}  // namespace framecast::cli
