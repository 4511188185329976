#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "engine/basics.hpp"
#include "engine/verbs/handles.hpp"

namespace framecast::engine::verbs {

/// A device's asynchronous events, which tell of the faults that no completion does. librdmacm gives a
/// process one context for each device, so all its ports share one of these. Thread-safe.
class DeviceEvents : Immovable {
 public:
  static std::shared_ptr<DeviceEvents> of(ibv_context& context);
  explicit DeviceEvents(ibv_context& context);

  /// Takes the events that have come, unless it has just done so. Never blocks.
  void read(Time now);
  /// The same, however lately it has.
  void drain();
  /// Each counts events, so that a reader can tell those that came since it last looked.
  [[nodiscard]] unsigned fatal_errors() const { return fatal_errors_; }
  [[nodiscard]] unsigned gid_changes() const { return gid_changes_; }

  /// Until `forget`, sets `failed` if the queue or the whole device fails.
  void watch(const ibv_cq* queue, std::atomic<bool>& failed);
  void forget(const ibv_cq* queue);

 private:
  void on_event(const ibv_async_event& event);

  ibv_context& context_;
  std::atomic<Time> due_{};
  std::atomic<unsigned> fatal_errors_ = 0;
  std::atomic<unsigned> gid_changes_ = 0;
  std::mutex mutex_;
  std::map<const ibv_cq*, std::atomic<bool>*> queues_;
};

}  // namespace framecast::engine::verbs
