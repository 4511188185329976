#include "engine/loop.hpp"

#include <sys/prctl.h>

#include <algorithm>

#include "engine/spin.hpp"
#include "engine/topology.hpp"

namespace framecast::engine {
namespace {

thread_local bool in_drive = false;

}  // namespace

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

// A busy loop retakes its mutex at once, and so does a thread that drives a task. Whoever has to wait
// therefore says so, and they stand back.
std::unique_lock<std::mutex> Loop::claim() {
  if (mutex_.try_lock()) return {mutex_, std::adopt_lock};
  ++claimants_;
  std::unique_lock lock = lock_soon(mutex_);
  --claimants_;
  return lock;
}

std::unique_lock<std::mutex> Loop::borrow() {
  return claimants_ > 0 ? std::unique_lock<std::mutex>() : std::unique_lock(mutex_, std::try_to_lock);
}

std::unique_lock<std::mutex> Loop::interrupt() {
  std::unique_lock lock = claim();
  wake();
  return lock;
}

void Loop::add(Task& task) {
  const auto lock = interrupt();
  tasks_.push_back(&task);
  task.added_ = task.woken_ = true;
  task.first_watched_ = task.watched_ = 0;
}

void Loop::remove(Task& task) {
  const auto lock = interrupt();
  std::erase(tasks_, &task);
  task.added_ = false;
}

void Loop::wake(Task& task) {
  if (task.woken_) return;  // To write it again would take its cache line from the loop.
  task.woken_ = true;
  if (!task.driven_) wake();
}

void Loop::drive(Task& task) {
  const std::unique_lock lock = borrow();
  if (!lock || !task.added_) return;
  const Time now = Clock::now();
  task.due_ = now + kLease;
  if (!task.driven_) {
    task.driven_ = true;
    wake();  // It must stop watching the task's descriptors.
  }
  in_drive = true;
  task.run(now);
  in_drive = false;
}

bool Loop::driving() {
  return in_drive;
}

void Loop::wake() {
  if (!woken_.exchange(true) && sleeping_) notifier_.notify();
}

void Loop::run() {
  pthread_setname_np(pthread_self(), "framecast-io");
  prctl(PR_SET_TIMERSLACK, 1000UL);  // The default, 50 us, is longer than most waits for the GPU.
  for (auto* list : {&watched_, &polled_}) list->reserve(64);  // Or one may grow after a stream has started.
  for (;;) {
    woken_ = false;
    if (stopping_) return;
    while (claimants_ > 0) std::this_thread::yield();
    const Rest next = run_tasks();
    if (!all_due_) rest(next);
  }
}

void Loop::rest(Rest rest) {
  Time now = Clock::now();
  if (now < rest.alert_until) {
    for (const Time end = std::min(rest.until, polled_at_ + kGlance); !woken_ && now < end;
         now = Clock::now())
      std::this_thread::yield();
    if (now < polled_at_ + kGlance) return;
    rest.until = {};
  }
  sleeping_ = rest.until > now;
  poll_until(watched_, woken_ ? Time() : rest.until);
  sleeping_ = false;
  polled_at_ = now;
  if (watched_.front().revents != 0) notifier_.clear();
}

Loop::Rest Loop::run_tasks() {
  const std::unique_lock lock = claim();
  Rest rest{kNever, {}};
  Time latest{};
  Time now = Clock::now();
  std::swap(watched_, polled_);
  watched_.assign(1, {notifier_.fd(), POLLIN, 0});
  for (Task* task : tasks_) {
    const bool readable =
        std::ranges::any_of(std::span(polled_).subspan(task->first_watched_, task->watched_),
                            [](const pollfd& one) { return one.revents != 0; });
    if (task->driven_ && task->due_ <= now) task->driven_ = false;
    if (!task->driven_ && (task->woken_.exchange(false) || readable || task->due_ <= now)) {
      task->due_ = task->run(now);
      now = Clock::now();
    }
    task->first_watched_ = watched_.size();
    if (!task->driven_) task->watch(watched_);
    task->watched_ = watched_.size() - task->first_watched_;
    rest = {std::min(rest.until, task->due_), std::max(rest.alert_until, task->alert_until_)};
    latest = std::max(latest, task->due_);
  }
  all_due_ = !tasks_.empty() && latest <= now;
  soonest_ = rest.until;
  return rest;
}

}  // namespace framecast::engine
