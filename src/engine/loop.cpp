#include "engine/loop.hpp"

#include <sys/eventfd.h>
#include <sys/prctl.h>

#include <algorithm>

#include "engine/fail.hpp"

namespace framecast::engine {

Loop::Loop()
    : wake_fd_(check(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an event descriptor")),
      thread_([this] { run(); }) {}

Loop::~Loop() {
  stopping_ = true;
  wake();
  thread_.join();
}

// A busy loop retakes its mutex at once, so callers announce themselves and it lets them in.
std::unique_lock<std::mutex> Loop::interrupt() {
  ++interrupters_;
  std::unique_lock lock(mutex_);
  --interrupters_;
  wake();
  return lock;
}

void Loop::add(Task& task) {
  const auto lock = interrupt();
  tasks_.push_back(&task);
}

void Loop::remove(Task& task) {
  const auto lock = interrupt();
  std::erase(tasks_, &task);
}

void Loop::wake() {
  if (!woken_.exchange(true) && sleeping_) eventfd_write(wake_fd_.get(), 1);
}

void Loop::run() {
  pthread_setname_np(pthread_self(), "framecast-io");
  prctl(PR_SET_TIMERSLACK, 1000UL);  // The default, 50 us, is longer than most waits for the GPU.
  for (;;) {
    woken_ = false;
    if (stopping_) return;
    while (interrupters_ > 0) std::this_thread::yield();
    const Time deadline = run_tasks();
    sleeping_ = true;
    if (!woken_) sleep_until(deadline);
    sleeping_ = false;
  }
}

Time Loop::run_tasks() {
  const std::lock_guard lock(mutex_);
  Time deadline = kNever;
  watched_.assign(1, {wake_fd_.get(), POLLIN, 0});
  for (Task* task : tasks_) {
    deadline = std::min(deadline, task->run(Clock::now()));
    task->watch(watched_);
  }
  return deadline;
}

void Loop::sleep_until(Time deadline) {
  const Time now = Clock::now();
  if (deadline <= now) return;
  const auto nanoseconds = std::chrono::nanoseconds(deadline - now).count();
  const timespec timeout{.tv_sec = nanoseconds / std::nano::den, .tv_nsec = nanoseconds % std::nano::den};
  ppoll(watched_.data(), watched_.size(), deadline == kNever ? nullptr : &timeout, nullptr);
  eventfd_t wakes = 0;
  if (watched_.front().revents != 0) eventfd_read(wake_fd_.get(), &wakes);
}

}  // namespace framecast::engine
