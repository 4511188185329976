#pragma once

#include <array>
#include <optional>
#include <span>

#include "engine/device.hpp"
#include "engine/net/interface.hpp"
#include "engine/verbs/cm.hpp"
#include "engine/verbs/device_events.hpp"

namespace framecast::engine::verbs {

inline constexpr std::size_t kLargestMtu = 4096;

/// Memory that the card can reach, and by what means.
struct Registration {
  Region region;
  std::string_view means;
};

using Gid = std::array<std::uint8_t, sizeof(ibv_gid)>;

/// The RDMA port behind one interface, with a protection domain. It outlives all made from it.
class Port : Immovable {
 public:
  /// Throws `unavailable` unless the port exists and is active. With a `sibling`, which is on the same card,
  /// it shares that one's domain, and so its registered memory.
  explicit Port(const Interface& interface, const Port* sibling = nullptr);

  [[nodiscard]] Address address() const { return address_; }
  [[nodiscard]] std::string name() const { return ibv_get_device_name(context()->device); }
  [[nodiscard]] std::size_t mtu() const { return mtu_; }
  [[nodiscard]] const ibv_device_attr& limits() const { return limits_; }
  /// Soft-RoCE, whose packets pass through the ordinary network stack.
  [[nodiscard]] bool is_software() const;
  /// Not some virtual functions, nor iWARP, though some such cards report groups.
  [[nodiscard]] bool multicasts() const { return limits_.max_mcast_grp > 0 && !is_iwarp(); }
  [[nodiscard]] bool is_iwarp() const { return context()->device->transport_type == IBV_TRANSPORT_IWARP; }
  [[nodiscard]] bool is_infiniband() const { return infiniband_; }
  [[nodiscard]] const Marking& marking() const { return marking_; }
  [[nodiscard]] bool active() const;
  /// Whether the card has failed or been removed. Nothing made from it works again, even if it comes back.
  bool gone();
  /// Zeros if the port's table has none there.
  [[nodiscard]] Gid gid(std::uint32_t index) const;
  [[nodiscard]] DeviceEvents& events() const { return *events_; }
  /// Whether a UD queue pair can have so many receives, each of so many `parts`.
  bool allows_receives(std::uint32_t count, std::uint32_t parts);
  [[nodiscard]] ibv_context* context() const { return anchor_->verbs; }
  [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }
  [[nodiscard]] ibv_comp_channel* completion_channel() const { return completion_channel_.get(); }

  /// Readable when one of this port's completion queues needs polling; then call `take_notifications`.
  [[nodiscard]] int fd() const { return completion_channel_->fd; }
  void take_notifications();
  /// While its user polls with no rest, its queues are not armed, and so raise no interrupt. The user must
  /// poll them once more after that.
  void set_spinning(bool spinning) { spinning_ = spinning; }
  [[nodiscard]] bool spinning() const { return spinning_; }

  /// Throws `exhausted`, naming the need and the limit, if the pages cannot be pinned.
  [[nodiscard]] Region register_host(Bytes range, unsigned access) const;
  /// Throws likewise unless so many more bytes could be pinned.
  void check_room_to_pin(std::size_t bytes) const;
  /// For GPU memory, tries dma-buf and then nvidia-peermem; nothing means that payloads must be staged.
  std::optional<Registration> register_payload(Device& device, Bytes range, unsigned access) const;

 private:
  Address address_;
  Marking marking_;
  bool infiniband_ = false;
  CmChannel channel_;
  CmId anchor_;
  std::shared_ptr<DeviceEvents> events_;
  unsigned earlier_fatal_errors_;
  bool removed_ = false;
  bool spinning_ = false;
  ibv_device_attr limits_{};
  std::size_t mtu_ = 0;
  std::shared_ptr<ibv_pd> domain_;
  Owner<ibv_comp_channel, ibv_destroy_comp_channel> completion_channel_;
};

class CompletionQueue : Immovable {
 public:
  /// `entries` must cover every request that can be outstanding, flushed ones too.
  CompletionQueue(Port& port, std::size_t entries);
  ~CompletionQueue() { port_.events().forget(get()); }

  [[nodiscard]] ibv_cq* get() const { return queue_.get(); }
  /// Valid until the next call. After an empty result, the next completion makes the port readable, unless
  /// that is spinning.
  std::span<const ibv_wc> poll();
  /// Then nothing completes on it any more. Only the device's events may show it.
  [[nodiscard]] bool failed() const { return failed_.load(std::memory_order_relaxed); }

 private:
  friend class Port;

  const Port& port_;
  std::atomic<bool> failed_ = false;
  Owner<ibv_cq, ibv_destroy_cq> queue_;
  std::array<ibv_wc, 64> batch_{};
  bool armed_ = false;
};

}  // namespace framecast::engine::verbs
