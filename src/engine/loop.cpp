#include "engine/loop.hpp"

#include <sys/prctl.h>

#include <algorithm>

#include "engine/topology.hpp"

namespace framecast::engine {

Loop::Loop(std::optional<unsigned> node)
    : thread_([this, node] {
        if (node) Topology::of_host().run_on(*node);
        run();
      }) {}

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
  reordered_ = true;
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

void Loop::wake(Task& task) {
  task.woken_ = true;
  wake();
}

void Loop::wake() {
  if (!woken_.exchange(true) && sleeping_) bell_.ring();
}

void Loop::run() {
  pthread_setname_np(pthread_self(), "framecast-io");
  prctl(PR_SET_TIMERSLACK, 1000UL);  // The default, 50 us, is longer than most waits for the GPU.
  for (auto* list : {&watched_, &polled_}) list->reserve(64);  // Or one may grow after a stream has started.
  for (;;) {
    woken_ = false;
    if (stopping_) return;
    while (interrupters_ > 0) std::this_thread::yield();
    const Time deadline = run_tasks();
    if (all_due_) continue;
    sleeping_ = deadline > Clock::now();
    poll_until(watched_, woken_ ? Time() : deadline);
    sleeping_ = false;
    if (watched_.front().revents != 0) bell_.silence();
  }
}

Time Loop::run_tasks() {
  const std::lock_guard lock(mutex_);
  Time soonest = kNever;
  Time latest{};
  Time now = Clock::now();
  std::swap(watched_, polled_);
  watched_.assign(1, {bell_.fd(), POLLIN, 0});
  std::size_t first = 1;
  for (Task* task : tasks_) {
    const bool readable =
        reordered_ || std::ranges::any_of(std::span(polled_).subspan(first, task->watched_),
                                          [](const pollfd& one) { return one.revents != 0; });
    first += task->watched_;
    if (task->woken_.exchange(false) || readable || task->due_ <= now) {
      task->due_ = task->run(now);
      now = Clock::now();
    }
    const std::size_t before = watched_.size();
    task->watch(watched_);
    task->watched_ = watched_.size() - before;
    soonest = std::min(soonest, task->due_);
    latest = std::max(latest, task->due_);
  }
  reordered_ = false;
  all_due_ = !tasks_.empty() && latest <= now;
  return soonest;
}

}  // namespace framecast::engine
