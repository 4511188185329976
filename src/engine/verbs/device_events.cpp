#include "engine/verbs/device_events.hpp"

#include "engine/fork.hpp"
#include "engine/log.hpp"
#include "engine/verbs/cm.hpp"

namespace framecast::engine::verbs {
namespace {

// Many threads share the descriptor, so none can sleep on it. Heartbeats give each a turn.
constexpr Duration kReadInterval = std::chrono::milliseconds(100);

}  // namespace

std::shared_ptr<DeviceEvents> DeviceEvents::of(ibv_context& context) {
  struct Known {
    std::mutex mutex;
    std::map<const ibv_context*, std::weak_ptr<DeviceEvents>> by_context;
  };
  auto& known = of_process<Known>();
  const std::lock_guard lock(known.mutex);
  std::shared_ptr<DeviceEvents> events = known.by_context[&context].lock();
  if (!events) known.by_context[&context] = events = std::make_shared<DeviceEvents>(context);
  events->drain();  // Or a failure from before would be held against what the caller is about to make.
  return events;
}

DeviceEvents::DeviceEvents(ibv_context& context) : context_(context) {
  set_nonblocking(context.async_fd);
}

void DeviceEvents::read(Time now) {
  if (now < due_.load(std::memory_order_relaxed)) return;
  due_ = now + kReadInterval;
  drain();
}

void DeviceEvents::drain() {
  const std::lock_guard lock(mutex_);
  for (ibv_async_event event{}; ibv_get_async_event(&context_, &event) == 0; ibv_ack_async_event(&event))
    on_event(event);
}

// A failed queue pair flushes its requests, and a lost InfiniBand join has an event of librdmacm's.
void DeviceEvents::on_event(const ibv_async_event& event) {
  const bool fatal = event.event_type == IBV_EVENT_DEVICE_FATAL;
  const bool overran = event.event_type == IBV_EVENT_CQ_ERR;
  (fatal || overran ? log_warning : log_info)(fmt::format(
      "{} reports: {}", ibv_get_device_name(context_.device), ibv_event_type_str(event.event_type)));
  if (fatal) ++fatal_errors_;
  if (event.event_type == IBV_EVENT_GID_CHANGE) ++gid_changes_;
  for (const auto& [queue, failed] : queues_) {
    if (fatal || (overran && queue == event.element.cq)) *failed = true;
  }
}

void DeviceEvents::watch(const ibv_cq* queue, std::atomic<bool>& failed) {
  const std::lock_guard lock(mutex_);
  queues_[queue] = &failed;
}

void DeviceEvents::forget(const ibv_cq* queue) {
  const std::lock_guard lock(mutex_);
  queues_.erase(queue);
}

}  // namespace framecast::engine::verbs
