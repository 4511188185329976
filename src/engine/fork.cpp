#include "engine/fork.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "engine/fail.hpp"

namespace framecast::engine {
namespace {

// Some descriptors pass to gRPC, which closes them unseen. The file tells them from later ones of that
// number.
using FileId = std::pair<dev_t, ino_t>;

FileId file_of(int fd) {
  struct stat status = {};
  fstat(fd, &status);
  return {status.st_dev, status.st_ino};
}

struct ForkState {
  std::mutex mutex;
  int watches = 0;
  std::map<int, FileId> descriptors;
};

ForkState& fork_state();

void enter_child() {
  ForkState& state = fork_state();
  const bool inherited = state.watches > 0;
  if (inherited) ++generation;
  for (const auto& [fd, file] : state.descriptors) {
    if (inherited && file_of(fd) == file) close(fd);
  }
  state.mutex.unlock();
}

// Never destroyed, as clients may outlive static objects.
ForkState& fork_state() {
  static ForkState* const state = [] {
    pthread_atfork([] { fork_state().mutex.lock(); }, [] { fork_state().mutex.unlock(); }, enter_child);
    return new ForkState;
  }();
  return *state;
}

}  // namespace

ForkWatch::ForkWatch() {
  const std::lock_guard lock(fork_state().mutex);
  ++fork_state().watches;
}

ForkWatch::~ForkWatch() {
  const std::lock_guard lock(fork_state().mutex);
  --fork_state().watches;
}

void fail_inherited() {
  fail(ErrorCode::invalid_argument,
       "this process was forked from one with a Framecast client, and cannot use that client or its streams; "
       "connect again in the child");
}

int close_in_children(int fd) {
  if (fd < 0) return fd;
  const std::lock_guard lock(fork_state().mutex);
  fork_state().descriptors[fd] = file_of(fd);
  return fd;
}

}  // namespace framecast::engine
