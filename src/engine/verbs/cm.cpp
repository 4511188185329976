#include "engine/verbs/cm.hpp"

#include <fcntl.h>
#include <poll.h>

#include <cstring>

#include "engine/fork.hpp"

namespace framecast::engine::verbs {

std::string CmEvent::text() const {
  if (type == RDMA_CM_EVENT_DISCONNECTED) return "the connection closed";
  return fmt::format("{} ({})", rdma_event_str(type),
                     status < 0 ? error_text(-status) : std::to_string(status));
}

void set_nonblocking(int fd) {
  check(fcntl(fd, F_SETFL, O_NONBLOCK), "make an RDMA channel non-blocking");
}

CmChannel::CmChannel() {
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
  channel_.reset(rdma_create_event_channel());
  if (!channel_) {
    fail(ErrorCode::unavailable, "this host has no usable RDMA device ({}); use the udp transport",
         error_text());
  }
  set_nonblocking(close_in_children(fd()));
}

CmId CmChannel::make_id(rdma_port_space space) {
  rdma_cm_id* id = nullptr;
  check(rdma_create_id(channel_.get(), &id, nullptr, space), "create an RDMA id");
  return CmId(id);
}

CmId CmChannel::bind(rdma_port_space space, Address local) {
  CmId id = make_id(space);
  NativeAddress native = local.native();
  if (local.is_ipv6() || rdma_bind_addr(id.get(), native.get()) != 0 || id->verbs == nullptr) {
    fail(ErrorCode::unavailable, "no RDMA port has the address {}; name the interface of one, or use udp",
         local.host());
  }
  return id;
}

void CmChannel::take_over(rdma_cm_id& id) {
  check(rdma_migrate_id(&id, channel_.get()), "move an RDMA id");
}

std::optional<CmEvent> CmChannel::next(std::chrono::milliseconds timeout) {
  if (timeout.count() > 0) {
    pollfd watched{fd(), POLLIN, 0};
    while (poll(&watched, 1, static_cast<int>(timeout.count())) < 0 && errno == EINTR) {
    }
  }
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(channel_.get(), &event) != 0) return std::nullopt;
  CmEvent copy{event->event, event->status, event->id, event->param.ud, 0};
  if (copy.type == RDMA_CM_EVENT_CONNECT_REQUEST &&
      event->param.conn.private_data_len >= sizeof copy.ticket) {
    std::memcpy(&copy.ticket, event->param.conn.private_data, sizeof copy.ticket);
  }
  rdma_ack_cm_event(event);
  return copy;
}

// No query tells how much a card takes inline: it refuses what is too much.
QueuePair make_queue_pair(rdma_cm_id& id, ibv_pd* domain, ibv_qp_type type, ibv_cq* completions,
                          ibv_qp_cap& capacity) {
  constexpr std::uint32_t kLeastInlineBytes = 64;
  for (;; capacity.max_inline_data =
              capacity.max_inline_data > kLeastInlineBytes ? capacity.max_inline_data / 2 : 0) {
    ibv_qp_init_attr attributes{};
    attributes.send_cq = completions;
    attributes.recv_cq = completions;
    attributes.cap = capacity;
    attributes.qp_type = type;
    const int result = rdma_create_qp(&id, domain, &attributes);
    if (result == 0) return QueuePair(&id);
    if (capacity.max_inline_data == 0) check(result, "create an RDMA queue pair");
  }
}

}  // namespace framecast::engine::verbs
