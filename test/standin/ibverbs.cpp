// The stand-in's libibverbs: making and destroying objects, in an order that a real card allows.
#include <fcntl.h>
#include <unistd.h>

#include <bit>

#include "standin/state.hpp"

using namespace framecast::test::standin;

namespace {

// Only a domain's own queue pairs can use its regions and handles. To search all would hold up the whole
// card.
template <class Predicate>
bool any_request(const ibv_pd* pd, Predicate predicate) {
  return card->any_queue_pair([&](const Qp& qp) {
    return qp.pd == pd &&
           (std::ranges::any_of(qp.sends, predicate) || std::ranges::any_of(qp.receives, predicate));
  });
}

ibv_mr* refuse(int error) {
  errno = error;
  return nullptr;
}

ibv_mr* add_region(ibv_pd* pd, void* address, std::size_t bytes, unsigned access) {
  if ((access & IBV_ACCESS_REMOTE_WRITE) != 0) card->broke("peers were allowed to write");
  std::size_t in_bar = bytes;
  for (const auto& [key, other] : card->regions) in_bar += other->on_gpu ? other->length : 0;
  if (on_gpu(address) && in_bar > card->settings.bar_bytes) return refuse(ENOMEM);
  auto* region = card->make<Region>();
  static_cast<ibv_mr&>(*region) = {pd->context, pd, address, bytes, 0, 0, 0};
  region->lkey = region->rkey = ++card->last_number;
  region->access = access;
  region->on_gpu = on_gpu(address);
  if (region->on_gpu) ++card->counters.gpu_registrations;
  return card->regions[region->lkey] = region;
}

}  // namespace

extern "C" {

ibv_fork_status ibv_is_fork_initialized() {
  return IBV_FORK_UNNEEDED;
}

int ibv_fork_init() {
  return 0;
}

ibv_device** ibv_get_device_list(int* num_devices) {
  *num_devices = 1;
  return card != nullptr ? &card->context.device : nullptr;
}

void ibv_free_device_list(ibv_device** /*list*/) {}

ibv_context* ibv_open_device(ibv_device* /*device*/) {
  return &card->context;
}

int ibv_close_device(ibv_context* /*context*/) {
  return 0;
}

const char* ibv_get_device_name(ibv_device* /*device*/) {
  return "stand-in";
}

const char* ibv_wc_status_str(ibv_wc_status status) {
  return status == IBV_WC_WR_FLUSH_ERR ? "work request flushed" : "work request failed";
}

int ibv_query_device(ibv_context* /*context*/, ibv_device_attr* device_attr) {
  *device_attr = {};
  device_attr->max_qp_wr = kMaxSends;
  device_attr->max_qp_rd_atom = device_attr->max_qp_init_rd_atom = kReadDepth;
  const std::lock_guard lock(card->mutex);
  device_attr->vendor_id = card->settings.vendor;
  device_attr->phys_port_cnt = 1;
  device_attr->max_mcast_grp = card->settings.multicast ? 1 << 21 : 0;
  return 0;
}

int(ibv_query_port)(ibv_context* /*context*/, uint8_t /*port_num*/, _compat_ibv_port_attr* port_attr) {
  const std::lock_guard lock(card->mutex);
  auto* port = reinterpret_cast<ibv_port_attr*>(port_attr);
  port->state = IBV_PORT_ACTIVE;
  port->link_layer = card->infiniband() ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  port->active_mtu = static_cast<ibv_mtu>(std::countr_zero(card->settings.mtu / 128));
  return 0;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
int _ibv_query_gid_ex(ibv_context* /*context*/, uint32_t /*port_num*/, uint32_t gid_index,
                      ibv_gid_entry* entry, uint32_t /*flags*/, size_t /*entry_size*/) {
  const std::lock_guard lock(card->mutex);
  if (gid_index != card->gid_index) return ENODATA;
  entry->gid.global.interface_id = 1;
  return 0;
}

const char* ibv_event_type_str(ibv_event_type /*event*/) {
  return "an asynchronous event";
}

int ibv_get_async_event(ibv_context* /*context*/, ibv_async_event* event) {
  const std::lock_guard lock(card->mutex);
  const std::optional<ibv_async_event> next = card->events.pop();
  if (!next) return -1;
  *event = *next;
  ++card->open_handles;
  return 0;
}

void ibv_ack_async_event(ibv_async_event* /*event*/) {
  const std::lock_guard lock(card->mutex);
  --card->open_handles;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const std::lock_guard lock(card->mutex);
  auto* pd = card->make<Domain>();
  pd->plugging = card->plugging;
  pd->context = context;
  return pd;
}

int ibv_dealloc_pd(ibv_pd* pd) {
  const std::lock_guard lock(card->mutex);
  if (card->any_queue_pair([&](const Qp& qp) { return qp.pd == pd; }) ||
      std::ranges::any_of(card->regions, [&](const auto& entry) { return entry.second->pd == pd; })) {
    return card->broke("a protection domain was destroyed in use");
  }
  return card->dispose(static_cast<Domain*>(pd));
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  const std::lock_guard lock(card->mutex);
  if (length == 0 || iova != reinterpret_cast<std::uintptr_t>(addr))
    return refuse(card->broke("a bad range"));
  return on_gpu(addr) && !card->settings.peermem ? refuse(EFAULT) : add_region(pd, addr, length, access);
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access) {
  const std::lock_guard lock(card->mutex);
  if (!card->settings.dmabuf) return refuse(EOPNOTSUPP);
  const auto page = static_cast<std::uint64_t>(getpagesize());
  if (fcntl(fd, F_GETFD) < 0 || offset % page != iova % page)
    return refuse(card->broke("a bad dma-buf range"));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return add_region(pd, reinterpret_cast<void*>(iova), length, static_cast<unsigned>(access));
}

int ibv_dereg_mr(ibv_mr* mr) {
  const std::lock_guard lock(card->mutex);
  if (any_request(mr->pd, [&](const Request& request) {
        return std::ranges::count(request.parts, mr->lkey, &ibv_sge::lkey) > 0;
      })) {
    card->broke("memory was deregistered under a posted request");
  }
  card->regions.erase(mr->lkey);
  return card->dispose(static_cast<Region*>(mr));
}

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  const std::lock_guard lock(card->mutex);
  auto* handle = card->make<Handle>();
  handle->pd = pd;
  handle->group = attr->grh.flow_label;
  handle->gid_index = attr->grh.sgid_index;
  auto& counters = card->counters;
  (handle->group != 0 ? counters.group_service_level : counters.unicast_service_level) = attr->sl;
  return handle;
}

int ibv_destroy_ah(ibv_ah* ah) {
  const std::lock_guard lock(card->mutex);
  if (any_request(ah->pd, [&](const Request& request) { return request.header.wr.ud.ah == ah; })) {
    return card->broke("an address handle was destroyed under a posted send");
  }
  return card->dispose(static_cast<Handle*>(ah));
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* /*context*/) {
  const std::lock_guard lock(card->mutex);
  auto* channel = card->make<CompletionChannel>();
  channel->fd = channel->events.signal.get();
  return channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  const std::lock_guard lock(card->mutex);
  if (channel->refcnt != 0) return card->broke("a completion channel was destroyed in use");
  return card->dispose(static_cast<CompletionChannel*>(channel));
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  const std::lock_guard lock(card->mutex);
  if (comp_vector < 0 || comp_vector >= kVectors) card->broke("there is no such completion vector");
  card->counters.vectors.insert(comp_vector);
  auto* cq = card->make<Cq>();
  cq->context = context;
  cq->cqe = cqe;
  cq->cq_context = cq_context;
  cq->channel = channel;
  ++channel->refcnt;
  return cq;
}

int ibv_destroy_cq(ibv_cq* cq) {
  const std::lock_guard lock(card->mutex);
  if (static_cast<Cq*>(cq)->unacknowledged != 0 ||
      card->any_queue_pair([&](const Qp& qp) { return qp.send_cq == cq; })) {
    return card->broke("a completion queue was destroyed in use");
  }
  std::erase(static_cast<CompletionChannel*>(cq->channel)->events.items, cq);
  std::erase_if(card->events.items, [&](const ibv_async_event& event) {
    return event.event_type == IBV_EVENT_CQ_ERR && event.element.cq == cq;
  });
  --cq->channel->refcnt;
  return card->dispose(static_cast<Cq*>(cq));
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  const std::lock_guard lock(card->mutex);
  const std::optional<Cq*> event = static_cast<CompletionChannel*>(channel)->events.pop();
  if (!event) return -1;
  ++(*event)->unacknowledged;
  *cq = *event;
  *cq_context = (*event)->cq_context;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  const std::lock_guard lock(card->mutex);
  static_cast<Cq*>(cq)->unacknowledged -= nevents;
}

int ibv_modify_qp(ibv_qp* /*qp*/, ibv_qp_attr* /*attr*/, int /*attr_mask*/) {
  return 0;
}

int ibv_query_qp(ibv_qp* /*qp*/, ibv_qp_attr* attr, int /*attr_mask*/, ibv_qp_init_attr* /*init_attr*/) {
  const std::lock_guard lock(card->mutex);
  *attr = {};
  attr->ah_attr.sl = card->service_level();
  attr->ah_attr.grh.sgid_index = card->gid_index;
  return 0;
}

}  // extern "C"
