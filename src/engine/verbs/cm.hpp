#pragma once

#include <optional>

#include "engine/basics.hpp"
#include "engine/net/address.hpp"
#include "engine/verbs/handles.hpp"

namespace framecast::engine::verbs {

/// A copy of a librdmacm event. The original is already acknowledged, so its id may be destroyed.
struct CmEvent {
  rdma_cm_event_type type{};
  int status = 0;
  rdma_cm_id* id = nullptr;
  rdma_ud_param group{};     ///< For a multicast join.
  std::uint64_t ticket = 0;  ///< What a connection request shows.

  [[nodiscard]] std::string text() const;
};

/// A librdmacm event channel. It must outlive its ids.
class CmChannel {
 public:
  /// Throws `unavailable` if the host has no RDMA device.
  CmChannel();

  [[nodiscard]] int fd() const { return channel_->fd; }
  CmId make_id(rdma_port_space space);
  /// An id on the RDMA port behind `local`. Throws `unavailable` if there is none.
  CmId bind(rdma_port_space space, Address local);
  /// From now on, the id's events come here.
  void take_over(rdma_cm_id& id);
  /// Blocks for up to `timeout`.
  std::optional<CmEvent> next(std::chrono::milliseconds timeout = {});

 private:
  Owner<rdma_event_channel, rdma_destroy_event_channel> channel_;
};

/// Gives `id` a queue pair on which only the sends that ask for it complete. Besides saving completions,
/// that stops mlx5 from copying small READ responses with the CPU, which faults on GPU addresses.
/// `capacity.max_inline_data` is a wish, and becomes what the card allows.
QueuePair make_queue_pair(rdma_cm_id& id, ibv_pd* domain, ibv_qp_type type, ibv_cq* completions,
                          ibv_qp_cap& capacity);

/// A send of up to this size goes in its request, which saves the card a read across the bus. A larger one
/// would cost more in the send queue than it saves.
inline constexpr std::uint32_t kInlineBytes = 256;

/// Makes a channel's descriptor return at once when it has no event.
void set_nonblocking(int fd);

}  // namespace framecast::engine::verbs
