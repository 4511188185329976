// The stand-in's librdmacm: addresses, connections and joins. Every address is on the one card.
#include "standin/state.hpp"

using namespace framecast::test::standin;

void framecast::test::standin::post_event(Id& id, rdma_cm_event_type type, int status) {
  rdma_cm_event event{};
  event.id = &id;
  event.event = type;
  event.status = status;
  if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
    event.param.conn.private_data = id.private_data.data();
    event.param.conn.private_data_len = static_cast<std::uint8_t>(id.private_data.size());
  }
  static_cast<EventChannel*>(id.channel)->events.push(event);
}

namespace {

int refuse(int error) {
  errno = error;
  return -1;
}

Id* add_id(rdma_event_channel* channel, rdma_port_space space) {
  Id* id = card->make<Id>();
  id->channel = channel;
  id->ps = space;
  id->verbs = &card->context;
  id->port_num = 1;
  card->ids.insert(id);
  return id;
}

void part(Id& id, rdma_cm_event_type peer_hears) {
  if (Id* peer = std::exchange(id.peer, nullptr)) {
    peer->peer = nullptr;
    post_event(*peer, peer_hears);
  }
}

int check_depths(const rdma_conn_param& parameters) {
  if (std::max(parameters.initiator_depth, parameters.responder_resources) <= kReadDepth) return 0;
  return refuse(card->broke("more READs were asked for than the card allows"));
}

}  // namespace

extern "C" {

const char* rdma_event_str(rdma_cm_event_type event) {
  return event == RDMA_CM_EVENT_MULTICAST_ERROR ? "RDMA_CM_EVENT_MULTICAST_ERROR" : "RDMA_CM_EVENT";
}

rdma_event_channel* rdma_create_event_channel() {
  errno = ENODEV;
  if (card == nullptr) return nullptr;
  const std::lock_guard lock(card->mutex);
  auto* channel = card->make<EventChannel>();
  channel->fd = channel->events.signal.get();
  return channel;
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  const std::lock_guard lock(card->mutex);
  if (std::ranges::count(card->ids, channel, &Id::channel) > 0)
    card->broke("an event channel was destroyed in use");
  card->dispose(static_cast<EventChannel*>(channel));
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  const std::lock_guard lock(card->mutex);
  const std::optional<rdma_cm_event> next = static_cast<EventChannel*>(channel)->events.pop();
  if (!next) return -1;
  *event = card->make<rdma_cm_event>();
  **event = *next;
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  const std::lock_guard lock(card->mutex);
  return card->dispose(event);
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* /*context*/, rdma_port_space ps) {
  const std::lock_guard lock(card->mutex);
  *id = add_id(channel, ps);
  return 0;
}

int rdma_destroy_id(rdma_cm_id* id) {
  const std::lock_guard lock(card->mutex);
  if (id->qp != nullptr) return refuse(card->broke("an id was destroyed before its queue pair"));
  auto& events = static_cast<EventChannel*>(id->channel)->events.items;
  std::vector going{static_cast<Id*>(id)};
  for (const rdma_cm_event& event : events) {  // Requests that nobody has taken go with their listener.
    if (going.front()->listening && event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
      going.push_back(static_cast<Id*>(event.id));
  }
  for (Id* gone : going) {
    part(*gone, RDMA_CM_EVENT_REJECTED);
    std::erase_if(events, [&](const rdma_cm_event& event) { return event.id == gone; });
    card->ids.erase(gone);
    card->dispose(gone);
  }
  return 0;
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  const std::lock_guard lock(card->mutex);
  std::erase_if(static_cast<EventChannel*>(id->channel)->events.items, [&](const rdma_cm_event& event) {
    if (event.id == id) static_cast<EventChannel*>(channel)->events.push(event);
    return event.id == id;
  });
  id->channel = channel;
  return 0;
}

int rdma_set_option(rdma_cm_id* /*id*/, int /*level*/, int /*optname*/, void* /*optval*/, size_t /*optlen*/) {
  return 0;
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* /*addr*/) {
  const std::lock_guard lock(card->mutex);
  if (!card->plugged_in) return refuse(ENODEV);
  static_cast<Id*>(id)->port = static_cast<std::uint16_t>(++card->last_number);
  return 0;
}

__be16 rdma_get_src_port(rdma_cm_id* id) {
  return htons(static_cast<Id*>(id)->port);
}

int rdma_listen(rdma_cm_id* id, int /*backlog*/) {
  const std::lock_guard lock(card->mutex);
  static_cast<Id*>(id)->listening = true;
  return 0;
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* /*src_addr*/, sockaddr* dst_addr, int /*timeout_ms*/) {
  const std::lock_guard lock(card->mutex);
  static_cast<Id*>(id)->remote_port = ntohs(reinterpret_cast<sockaddr_in*>(dst_addr)->sin_port);
  post_event(*static_cast<Id*>(id), RDMA_CM_EVENT_ADDR_RESOLVED);
  return 0;
}

int rdma_resolve_route(rdma_cm_id* id, int /*timeout_ms*/) {
  const std::lock_guard lock(card->mutex);
  post_event(*static_cast<Id*>(id), RDMA_CM_EVENT_ROUTE_RESOLVED);
  return 0;
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const std::lock_guard lock(card->mutex);
  if (static_cast<Domain*>(pd)->plugging != card->plugging) return refuse(EIO);
  const ibv_qp_cap& capacity = qp_init_attr->cap;
  if (capacity.max_send_wr > kMaxSends)
    return refuse(card->broke("a send queue was longer than the card allows"));
  if (capacity.max_recv_wr > card->settings.max_receives ||
      capacity.max_inline_data > card->settings.max_inline)
    return refuse(EINVAL);
  card->counters.longest_receive_queue = std::max(card->counters.longest_receive_queue, capacity.max_recv_wr);
  if (qp_init_attr->sq_sig_all != 0) card->broke("with sq_sig_all, the CPU copies small READ responses");
  if (std::cmp_less(qp_init_attr->send_cq->cqe, capacity.max_send_wr + capacity.max_recv_wr)) {
    card->broke("a completion queue cannot hold a flush");
  }
  Qp* qp = card->make<Qp>();
  qp->context = id->verbs;
  qp->pd = pd;
  qp->send_cq = qp_init_attr->send_cq;
  qp->recv_cq = qp_init_attr->recv_cq;
  qp->qp_type = qp_init_attr->qp_type;
  qp->qp_num = ++card->last_number;
  qp->capacity = capacity;
  id->qp = card->queue_pairs[qp->qp_num] = qp;
  return 0;
}

void rdma_destroy_qp(rdma_cm_id* id) {
  const std::lock_guard lock(card->mutex);
  Qp* qp = static_cast<Qp*>(std::exchange(id->qp, nullptr));
  if (qp->group != 0) card->broke("a queue pair was destroyed while attached to a group");
  card->queue_pairs.erase(qp->qp_num);
  card->dispose(qp);
  card->work.notify_all();
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  const std::lock_guard lock(card->mutex);
  Id& caller = *static_cast<Id*>(id);
  const auto listener = std::ranges::find_if(
      card->ids, [&](const Id* other) { return other->listening && other->port == caller.remote_port; });
  if (listener == card->ids.end()) {
    post_event(caller, RDMA_CM_EVENT_REJECTED, 8);  // Invalid service id.
  } else if (card->settings.unheard_calls > 0) {
    --card->settings.unheard_calls;
  } else {
    caller.peer = add_id((*listener)->channel, RDMA_PS_TCP);
    caller.peer->peer = &caller;
    std::copy_n(static_cast<const std::byte*>(conn_param->private_data), conn_param->private_data_len,
                caller.peer->private_data.begin());
    post_event(*caller.peer, RDMA_CM_EVENT_CONNECT_REQUEST);
  }
  return check_depths(*conn_param);
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  const std::lock_guard lock(card->mutex);
  Id* callee = static_cast<Id*>(id);
  if (callee->peer == nullptr) return refuse(ECONNRESET);
  if (conn_param->responder_resources == 0) card->broke("with no responder resources, READs fail");
  ++card->counters.connections;
  for (Id* end : {callee, callee->peer}) {
    static_cast<Qp*>(end->qp)->peer = end->peer->qp->qp_num;
    post_event(*end, RDMA_CM_EVENT_ESTABLISHED);
  }
  const bool as_asked = conn_param->initiator_depth == RDMA_MAX_INIT_DEPTH &&
                        conn_param->responder_resources == RDMA_MAX_RESP_RES;
  return as_asked ? 0 : check_depths(*conn_param);
}

int rdma_disconnect(rdma_cm_id* id) {
  const std::lock_guard lock(card->mutex);
  break_queue_pair(*static_cast<Qp*>(id->qp));
  part(*static_cast<Id*>(id), RDMA_CM_EVENT_DISCONNECTED);
  return 0;
}

int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* mc_join_attr, void* /*context*/) {
  const std::lock_guard lock(card->mutex);
  const bool send_only = mc_join_attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER;
  if (!card->settings.joins || (send_only && !card->settings.send_only_joins)) {
    post_event(*static_cast<Id*>(id), RDMA_CM_EVENT_MULTICAST_ERROR, -EOPNOTSUPP);
    return 0;
  }
  const std::uint32_t group = reinterpret_cast<sockaddr_in*>(mc_join_attr->addr)->sin_addr.s_addr;
  if (!send_only) static_cast<Qp*>(id->qp)->group = group;
  post_event(*static_cast<Id*>(id), RDMA_CM_EVENT_MULTICAST_JOIN);
  rdma_ud_param& joined = static_cast<EventChannel*>(id->channel)->events.items.back().param.ud;
  joined.ah_attr.grh.flow_label = group;
  joined.ah_attr.grh.sgid_index = card->gid_index;
  joined.ah_attr.sl = card->service_level();
  joined.qp_num = kMulticastQueuePair;
  joined.qkey = kQueueKey;
  return 0;
}

int rdma_leave_multicast(rdma_cm_id* id, sockaddr* /*addr*/) {
  const std::lock_guard lock(card->mutex);
  if (id->qp != nullptr) static_cast<Qp*>(id->qp)->group = 0;
  return 0;
}

}  // extern "C"
