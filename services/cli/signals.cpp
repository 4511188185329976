#include "cli/signals.hpp"

#include <atomic>
#include <csignal>

namespace framecast::cli {
namespace {

std::atomic<int> received = 0;
std::atomic<bool> triggered = false;

}  // namespace

void catch_signals() {
  struct sigaction action = {};
  action.sa_handler = [](int signal) { received = signal; };
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // A terminal that closes may send two, and nohup has asked for none.
  struct sigaction before = {};
  sigaction(SIGHUP, nullptr, &before);
  action.sa_flags = 0;
  if (before.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
  action.sa_handler = SIG_IGN;
  sigaction(SIGPIPE, &action, nullptr);
  sigaction(SIGXFSZ, &action, nullptr);
}

void catch_trigger_signal() {
  struct sigaction action = {};
  action.sa_handler = [](int) { triggered = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGUSR1, &action, nullptr);
}

bool was_triggered() {
  return triggered;
}

int stop_signal() {
  return received;
}

}  // namespace framecast::cli
