#include "engine/line_queue.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <thread>
#include <utility>

namespace framecast::engine {
namespace {

constexpr std::size_t kMaxWaitingBytes = 1U << 20U;

// Not by stdio, whose lock a blocked write would keep from the program's own messages, and from its exit.
void write_to_standard_error(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(STDERR_FILENO, text.data(), text.find('\n') + 1);
    pollfd room{STDERR_FILENO, POLLOUT, 0};
    if (count < 0 && (errno != EAGAIN || poll(&room, 1, -1) < 0)) return;
    if (count > 0) text.remove_prefix(static_cast<std::size_t>(count));
  }
}

}  // namespace

void LineQueue::add(std::string_view line) {
  const std::lock_guard lock(mutex_);
  if (dropped_ > 0 || waiting_.size() >= kMaxWaitingBytes) {
    ++dropped_;
  } else {
    waiting_ += line;
  }
  if (writing_) return;
  std::thread([this] { write_all(); }).detach();
  writing_ = true;
}

void LineQueue::write_all() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);  // A closed pipe must not end the program.
  std::unique_lock lock(mutex_);
  while (!waiting_.empty()) {
    std::string text = std::exchange(waiting_, {});
    if (dropped_ > 0) {
      text += fmt::format("framecast: {} lines were left out, as standard error was not being read\n",
                          std::exchange(dropped_, 0));
    }
    lock.unlock();
    write_to_standard_error(text);
    lock.lock();
  }
  writing_ = false;
  idle_.notify_all();
}

void LineQueue::drain(Duration most) {
  std::unique_lock lock(mutex_);
  idle_.wait_for(lock, most, [this] { return !writing_; });
}

}  // namespace framecast::engine
