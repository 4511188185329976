#include "engine/loop.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <bit>

#include "engine/host.hpp"
#include "engine/spin.hpp"
#include "engine/topology.hpp"

namespace framecast::engine {
namespace {

constexpr std::size_t kUsualDescriptors = 8;
constexpr std::size_t kParkedPlace = 1;  // In the list of descriptors.

thread_local bool in_drive = false;

}  // namespace

Loop::Loop(std::optional<unsigned> node, Cores cores)
    : thread_([this, node, cores] {
        if (cores == Cores::of_process) run_on_usable_cores();
        if (node) Topology::of_host().run_on(*node);
        run();
      }) {
  pthread_setname_np(thread_.native_handle(), "framecast-io");
}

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
  const std::size_t count = std::bit_ceil(tasks_.size() + parked_.size() + 1);
  tasks_.reserve(count);
  {
    const std::lock_guard rousing(rousing_);
    roused_.reserve(count);
  }
  task.parked_on_.reserve(kUsualDescriptors);
  task.idle_timer_ = parked_.extract(parked_.emplace(kNever, &task));
  tasks_.push_back(&task);
  task.added_ = task.woken_ = true;
  task.first_watched_ = task.watched_ = 0;
}

void Loop::remove(Task& task) {
  const auto lock = interrupt();
  unpark(task, {});
  std::erase(tasks_, &task);
  const std::lock_guard rousing(rousing_);
  std::erase(roused_, &task);
  task.added_ = false;
}

void Loop::wake(Task& task) {
  if (task.woken_) return;  // To write it again would take its cache line from the loop.
  task.woken_ = true;
  if (task.parked_) {
    const std::lock_guard rousing(rousing_);
    if (task.parked_) roused_.push_back(&task);
  }
  if (!task.driven_) wake();
}

void Loop::drive(Task& task) {
  const std::unique_lock lock = borrow();
  if (!lock || !task.added_) return;
  const Time now = Clock::now();
  unpark(task, now);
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

bool Loop::park(Task& task, Time now) {
  if (task.driven_ || now - task.ran_at_ < kQuiet || task.due_ - now < kQuiet || task.alert_until_ > now)
    return false;
  // `wake` sets its flag and then reads this one, so one of the two sees the other.
  task.parked_ = true;
  try {
    if (!task.woken_) {
      task.parked_on_.clear();
      task.watch(task.parked_on_);
      std::erase_if(task.parked_on_, [](const pollfd& one) { return one.fd < 0; });
      for (const pollfd& one : task.parked_on_)
        parked_descriptors_.add(one.fd, std::bit_cast<std::uintptr_t>(&task));
      task.idle_timer_.key() = task.due_;
      task.timer_ = parked_.insert(std::move(task.idle_timer_));
      return true;
    }
  } catch (const Error&) {  // There is no descriptor for the poller, so the task is polled as before.
    for (const pollfd& one : task.parked_on_) parked_descriptors_.remove(one.fd);
    task.ran_at_ = now;
  }
  task.parked_ = false;
  return false;
}

bool Loop::unpark(Task& task, Time now) {
  task.ran_at_ = now;
  if (!task.parked_) return false;
  task.parked_ = false;
  for (const pollfd& one : task.parked_on_) parked_descriptors_.remove(one.fd);
  task.idle_timer_ = parked_.extract(task.timer_);
  task.first_watched_ = task.watched_ = 0;
  tasks_.push_back(&task);
  return true;
}

void Loop::unpark_those_with_work(Time now) {
  if (polled_[kParkedPlace].revents != 0) {
    for (const std::uint64_t tag : parked_descriptors_.ready()) {
      Task& task = *std::bit_cast<Task*>(tag);
      task.woken_ = true;
      unpark(task, now);
    }
  }
  while (!parked_.empty() && parked_.begin()->first <= now) unpark(*parked_.begin()->second, now);
  const std::lock_guard rousing(rousing_);
  for (Task* task : roused_) unpark(*task, now);
  roused_.clear();
}

Loop::Rest Loop::run_tasks() {
  const std::unique_lock lock = claim();
  Rest rest{kNever, {}};
  Time latest{};
  Time now = Clock::now();
  std::swap(watched_, polled_);
  watched_.assign(kParkedPlace + 1, {notifier_.fd(), POLLIN, 0});
  if (!parked_.empty()) unpark_those_with_work(now);
  const bool many = tasks_.size() + parked_.size() > kFewTasks;
  std::size_t kept = 0;
  for (Task* task : tasks_) {
    const bool readable =
        std::ranges::any_of(std::span(polled_).subspan(task->first_watched_, task->watched_),
                            [](const pollfd& one) { return one.revents != 0; });
    if (task->driven_ && task->due_ <= now) task->driven_ = false;
    if (!task->driven_ && (task->woken_.exchange(false) || readable || task->due_ <= now)) {
      task->due_ = task->run(now);
      task->ran_at_ = now = Clock::now();
    } else if (many && park(*task, now)) {
      continue;
    }
    tasks_[kept++] = task;
    task->first_watched_ = watched_.size();
    if (!task->driven_) task->watch(watched_);
    task->watched_ = watched_.size() - task->first_watched_;
    rest = {std::min(rest.until, task->due_), std::max(rest.alert_until, task->alert_until_)};
    latest = std::max(latest, task->due_);
  }
  tasks_.resize(kept);
  watched_[kParkedPlace].fd = parked_.empty() ? -1 : parked_descriptors_.fd();
  if (!parked_.empty()) rest.until = std::min(rest.until, parked_.begin()->first);
  all_due_ = !tasks_.empty() && parked_.empty() && latest <= now;
  soonest_ = rest.until;
  return rest;
}

}  // namespace framecast::engine
