// The functions of libibverbs and librdmacm that Framecast uses, which load those libraries at the first
// call. They must be the host's own, to match its card's provider, so no package may bring a copy. A host
// with no card needs neither. Posting and polling are inline in verbs.h, and do not pass through here.
#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include "engine/fail.hpp"
#include "engine/fork.hpp"

namespace framecast::engine::verbs {
namespace {

void* libraries() {
  static void* const handle = dlopen("librdmacm.so.1", RTLD_NOW);  // It brings libibverbs.
  return handle;
}

// librdmacm keeps each card open, and a card's mappings do not reach a child.
bool loaded_by_parent() {
  static const ForkStamp first_call;
  return first_call.inherited();
}

void refuse_if_loaded_by_parent() {
  if (loaded_by_parent())
    fail(ErrorCode::unavailable, "this process was forked from one that has loaded rdma-core; use udp");
}

void* find_function(const char* name) {
  void* function = libraries() != nullptr ? dlsym(libraries(), name) : nullptr;
  if (function == nullptr) {
    fail(ErrorCode::unavailable,
         "this host lacks rdma-core 35 or later; install librdmacm1 and ibverbs-providers, or use udp");
  }
  return function;
}

}  // namespace
}  // namespace framecast::engine::verbs

// Weak, so that a program can bring its own.
// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-reserved-identifier,readability-identifier-naming)
#define FRAMECAST_FORWARD(Result, name, parameters, arguments)                               \
  [[gnu::weak]] Result(name) parameters {                                                    \
    framecast::engine::verbs::refuse_if_loaded_by_parent();                                  \
    static auto* const real =                                                                \
        reinterpret_cast<decltype(&(name))>(framecast::engine::verbs::find_function(#name)); \
    return real arguments;                                                                   \
  }

[[gnu::weak]] ibv_device** ibv_get_device_list(int* num_devices) {
  using namespace framecast::engine::verbs;
  if (loaded_by_parent() || libraries() == nullptr) return nullptr;
  return reinterpret_cast<decltype(&ibv_get_device_list)>(find_function("ibv_get_device_list"))(num_devices);
}

// clang-format off
FRAMECAST_FORWARD(int, _ibv_query_gid_ex, (ibv_context* context, uint32_t port_num, uint32_t gid_index,
  ibv_gid_entry* entry, uint32_t flags, size_t entry_size), (context, port_num, gid_index, entry, flags,
  entry_size))
FRAMECAST_FORWARD(void, ibv_ack_async_event, (ibv_async_event* event), (event))
FRAMECAST_FORWARD(void, ibv_ack_cq_events, (ibv_cq* cq, unsigned nevents), (cq, nevents))
FRAMECAST_FORWARD(ibv_pd*, ibv_alloc_pd, (ibv_context* context), (context))
FRAMECAST_FORWARD(int, ibv_close_device, (ibv_context* context), (context))
FRAMECAST_FORWARD(ibv_ah*, ibv_create_ah, (ibv_pd* pd, ibv_ah_attr* attr), (pd, attr))
FRAMECAST_FORWARD(ibv_comp_channel*, ibv_create_comp_channel, (ibv_context* context), (context))
FRAMECAST_FORWARD(ibv_cq*, ibv_create_cq, (ibv_context* context, int cqe, void* cq_context, ibv_comp_channel*
  channel, int comp_vector), (context, cqe, cq_context, channel, comp_vector))
FRAMECAST_FORWARD(int, ibv_dealloc_pd, (ibv_pd* pd), (pd))
FRAMECAST_FORWARD(int, ibv_dereg_mr, (ibv_mr* mr), (mr))
FRAMECAST_FORWARD(int, ibv_destroy_ah, (ibv_ah* ah), (ah))
FRAMECAST_FORWARD(int, ibv_destroy_comp_channel, (ibv_comp_channel* channel), (channel))
FRAMECAST_FORWARD(int, ibv_destroy_cq, (ibv_cq* cq), (cq))
FRAMECAST_FORWARD(const char*, ibv_event_type_str, (ibv_event_type event), (event))
FRAMECAST_FORWARD(int, ibv_fork_init, (), ())
FRAMECAST_FORWARD(void, ibv_free_device_list, (ibv_device** list), (list))
FRAMECAST_FORWARD(int, ibv_get_async_event, (ibv_context* context, ibv_async_event* event), (context, event))
FRAMECAST_FORWARD(int, ibv_get_cq_event, (ibv_comp_channel* channel, ibv_cq** cq, void** cq_context),
  (channel, cq, cq_context))
FRAMECAST_FORWARD(const char*, ibv_get_device_name, (ibv_device* device), (device))
FRAMECAST_FORWARD(ibv_fork_status, ibv_is_fork_initialized, (), ())
FRAMECAST_FORWARD(int, ibv_modify_qp, (ibv_qp* qp, ibv_qp_attr* attr, int attr_mask), (qp, attr, attr_mask))
FRAMECAST_FORWARD(ibv_context*, ibv_open_device, (ibv_device* device), (device))
FRAMECAST_FORWARD(const char*, ibv_port_state_str, (ibv_port_state port_state), (port_state))
FRAMECAST_FORWARD(int, ibv_query_device, (ibv_context* context, ibv_device_attr* device_attr), (context,
  device_attr))
FRAMECAST_FORWARD(int, ibv_query_port, (ibv_context* context, uint8_t port_num, _compat_ibv_port_attr*
  port_attr), (context, port_num, port_attr))
FRAMECAST_FORWARD(int, ibv_query_qp, (ibv_qp* qp, ibv_qp_attr* attr, int attr_mask, ibv_qp_init_attr*
  init_attr), (qp, attr, attr_mask, init_attr))
FRAMECAST_FORWARD(ibv_mr*, ibv_reg_dmabuf_mr, (ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int
  fd, int access), (pd, offset, length, iova, fd, access))
FRAMECAST_FORWARD(ibv_mr*, ibv_reg_mr_iova2, (ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned
  access), (pd, addr, length, iova, access))
FRAMECAST_FORWARD(const char*, ibv_wc_status_str, (ibv_wc_status status), (status))
FRAMECAST_FORWARD(int, rdma_accept, (rdma_cm_id* id, rdma_conn_param* conn_param), (id, conn_param))
FRAMECAST_FORWARD(int, rdma_ack_cm_event, (rdma_cm_event* event), (event))
FRAMECAST_FORWARD(int, rdma_bind_addr, (rdma_cm_id* id, sockaddr* addr), (id, addr))
FRAMECAST_FORWARD(int, rdma_connect, (rdma_cm_id* id, rdma_conn_param* conn_param), (id, conn_param))
FRAMECAST_FORWARD(rdma_event_channel*, rdma_create_event_channel, (), ())
FRAMECAST_FORWARD(int, rdma_create_id, (rdma_event_channel* channel, rdma_cm_id** id, void* context,
  rdma_port_space ps), (channel, id, context, ps))
FRAMECAST_FORWARD(int, rdma_create_qp, (rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr), (id, pd,
  qp_init_attr))
FRAMECAST_FORWARD(void, rdma_destroy_event_channel, (rdma_event_channel* channel), (channel))
FRAMECAST_FORWARD(int, rdma_destroy_id, (rdma_cm_id* id), (id))
FRAMECAST_FORWARD(void, rdma_destroy_qp, (rdma_cm_id* id), (id))
FRAMECAST_FORWARD(int, rdma_disconnect, (rdma_cm_id* id), (id))
FRAMECAST_FORWARD(const char*, rdma_event_str, (rdma_cm_event_type event), (event))
FRAMECAST_FORWARD(int, rdma_get_cm_event, (rdma_event_channel* channel, rdma_cm_event** event), (channel,
  event))
FRAMECAST_FORWARD(__be16, rdma_get_src_port, (rdma_cm_id* id), (id))
FRAMECAST_FORWARD(int, rdma_join_multicast_ex, (rdma_cm_id* id, rdma_cm_join_mc_attr_ex* mc_join_attr, void*
  context), (id, mc_join_attr, context))
FRAMECAST_FORWARD(int, rdma_leave_multicast, (rdma_cm_id* id, sockaddr* addr), (id, addr))
FRAMECAST_FORWARD(int, rdma_listen, (rdma_cm_id* id, int backlog), (id, backlog))
FRAMECAST_FORWARD(int, rdma_migrate_id, (rdma_cm_id* id, rdma_event_channel* channel), (id, channel))
FRAMECAST_FORWARD(int, rdma_resolve_addr, (rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int
  timeout_ms), (id, src_addr, dst_addr, timeout_ms))
FRAMECAST_FORWARD(int, rdma_resolve_route, (rdma_cm_id* id, int timeout_ms), (id, timeout_ms))
FRAMECAST_FORWARD(int, rdma_set_option, (rdma_cm_id* id, int level, int optname, void* optval, size_t optlen),
  (id, level, optname, optval, optlen))
// clang-format on
// NOLINTEND(bugprone-macro-parentheses,bugprone-reserved-identifier,readability-identifier-naming)
