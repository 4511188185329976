#include "engine/verbs/group.hpp"

namespace framecast::engine::verbs {
namespace {

// A join that the subnet manager answers with another Q_Key raises no event at all.
constexpr std::chrono::milliseconds kJoinLimit{3000};
constexpr const char* kFailed = "its multicast queue pair failed";

}  // namespace

Group::Group(Port& port, Address group, ibv_qp_cap capacity, bool listens)
    : port_(port),
      group_(group.with_port(0)),
      id_(channel_.bind(RDMA_PS_UDP, port.address())),
      completions_(port, capacity.max_send_wr + capacity.max_recv_wr + 1),
      gid_changes_(port.events().gid_changes()),
      queue_pair_(make_queue_pair(*id_, port.domain(), IBV_QPT_UD, completions_.get(), capacity)),
      inline_bytes_(capacity.max_inline_data) {
  std::optional<CmEvent> joined;
  if (!listens) joined = join(RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
  if (!joined) joined = join(RDMA_MC_JOIN_FLAG_FULLMEMBER);
  if (!joined) {
    fail(ErrorCode::unavailable,
         "{} cannot join the multicast group {}; on InfiniBand, check the subnet manager", port.name(),
         group.host());
  }
  // On InfiniBand the subnet manager has chosen for the group. On RoCE the join leaves these at zero.
  ibv_ah_attr& route = joined->group.ah_attr;
  if (port.marking().traffic_class != 0) route.grh.traffic_class = port.marking().traffic_class;
  if (port.marking().service_level != 0) route.sl = port.marking().service_level;
  if (!port.is_infiniband()) route.grh.hop_limit = port.marking().ttl;
  everyone_ = {AddressHandle(ibv_create_ah(port.domain(), &route)), joined->group.qp_num};
  queue_key_ = joined->group.qkey;
  gid_index_ = route.grh.sgid_index;
  gid_ = port.gid(gid_index_);
  if (!everyone_.handle) {
    const int error = errno;
    leave();
    succeed(error, "address the multicast group");
  }
}

// Leaving detaches the queue pair, which cannot be destroyed until then.
Group::~Group() {
  leave();
}

void Group::leave() {
  NativeAddress native = group_.native();
  rdma_leave_multicast(id_.get(), native.get());
}

std::optional<CmEvent> Group::join(std::uint32_t flags) {
  NativeAddress native = group_.native();
  rdma_cm_join_mc_attr_ex request{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, flags,
                                  native.get()};
  if (rdma_join_multicast_ex(id_.get(), &request, nullptr) != 0) return std::nullopt;
  std::optional<CmEvent> event = channel_.next(kJoinLimit);
  if (event && event->type == RDMA_CM_EVENT_MULTICAST_JOIN) return event;
  leave();
  return std::nullopt;
}

void Group::check_membership() {
  while (const std::optional<CmEvent> event = channel_.next()) {
    if (event->type == RDMA_CM_EVENT_MULTICAST_ERROR || event->type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
      fault_ = "the fabric revoked its multicast join";
    }
  }
}

void Group::post(ibv_send_wr& first) {
  ibv_send_wr* refused = nullptr;
  if (fault_ == nullptr && ibv_post_send(id_->qp, &first, &refused) != 0) fault_ = kFailed;
}

void Group::post(ibv_recv_wr& first) {
  ibv_recv_wr* refused = nullptr;
  if (fault_ == nullptr && ibv_post_recv(id_->qp, &first, &refused) != 0) fault_ = kFailed;
}

// An address handle names its source by an index, so its packets would vanish with no error.
void Group::check_gid() {
  const unsigned changes = port_.events().gid_changes();
  if (std::exchange(gid_changes_, changes) != changes && port_.gid(gid_index_) != gid_)
    fault_ = "its port's GID has changed";
}

std::span<const ibv_wc> Group::poll() {
  check_gid();
  if (fault_ != nullptr) return {};
  const std::span<const ibv_wc> batch = completions_.poll();
  const auto failed =
      std::ranges::find_if(batch, [](const ibv_wc& one) { return one.status != IBV_WC_SUCCESS; });
  if (failed != batch.end() || completions_.failed()) fault_ = kFailed;
  return {batch.begin(), failed};
}

}  // namespace framecast::engine::verbs
