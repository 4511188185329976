#include "engine/verbs/port.hpp"

#include <sys/resource.h>

#include <bit>

#include "engine/host_device.hpp"

namespace framecast::engine::verbs {
namespace {

constexpr std::uint32_t kSoftwareVendor = 0xFFFFFF;

// Relaxed ordering is safe because nothing reads a payload before its completion has been polled.
ibv_mr* register_range(ibv_pd* domain, Bytes range, unsigned access) {
  return ibv_reg_mr_iova2(domain, range.data(), range.size(), reinterpret_cast<std::uintptr_t>(range.data()),
                          access | IBV_ACCESS_RELAXED_ORDERING);
}

ibv_mr* register_dmabuf(ibv_pd* domain, Device& device, Bytes range, unsigned access) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<std::uintptr_t>(range.data());
  const std::size_t lead = address % page;
  const Fd buffer = device.export_dmabuf({range.data() - lead, round_up(lead + range.size(), page)});
  if (!buffer) return nullptr;
  return ibv_reg_dmabuf_mr(domain, lead, range.size(), address, buffer.get(),
                           static_cast<int>(access | IBV_ACCESS_RELAXED_ORDERING));
}

// Each vector has an interrupt, and so a core, of its own. Processes start at different ones.
int next_vector(const ibv_context& context) {
  static std::atomic<unsigned> next = static_cast<unsigned>(getpid());
  return static_cast<int>(next++ % static_cast<unsigned>(std::max(context.num_comp_vectors, 1)));
}

}  // namespace

Port::Port(const Interface& interface, const Port* sibling)
    : address_(interface.address),
      marking_(interface.marking),
      anchor_(channel_.bind(RDMA_PS_TCP, address_)),
      events_(DeviceEvents::of(*context())),
      earlier_fatal_errors_(events_->fatal_errors()) {
  ibv_port_attr port{};
  succeed(ibv_query_device(context(), &limits_), "query the RDMA device");
  succeed(ibv_query_port(context(), anchor_->port_num, &port), "query the RDMA port");
  if (port.state != IBV_PORT_ACTIVE) fail(ErrorCode::unavailable, "the RDMA port of {} is down", name());
  infiniband_ = port.link_layer == IBV_LINK_LAYER_INFINIBAND;
  mtu_ = std::size_t{128} << port.active_mtu;  // An InfiniBand group has its first joiner's, and not IPoIB's.
  if (sibling != nullptr && sibling->context() != context())
    fail(ErrorCode::unavailable, "{} is no longer an address of {}", address_.host(), sibling->name());
  if (sibling != nullptr) domain_ = sibling->domain_;
  if (!domain_) domain_.reset(made(ibv_alloc_pd(context()), "create a protection domain"), ibv_dealloc_pd);
  completion_channel_.reset(made(ibv_create_comp_channel(context()), "create a completion channel"));
  set_nonblocking(fd());
}

bool Port::active() const {
  ibv_port_attr port{};
  return ibv_query_port(context(), anchor_->port_num, &port) == 0 && port.state == IBV_PORT_ACTIVE;
}

bool Port::gone() {
  while (const std::optional<CmEvent> event = channel_.next())
    removed_ = removed_ || event->type == RDMA_CM_EVENT_DEVICE_REMOVAL;
  events_->drain();
  return removed_ || events_->fatal_errors() != earlier_fatal_errors_;
}

Gid Port::gid(std::uint32_t index) const {
  ibv_gid_entry entry{};
  return ibv_query_gid_ex(context(), anchor_->port_num, index, &entry, 0) == 0 ? std::bit_cast<Gid>(entry.gid)
                                                                               : Gid();
}

// Recent kernels report the limit of mlx5's send queue, which is a quarter of that of its receive queue.
bool Port::allows_receives(std::uint32_t count, std::uint32_t parts) try {
  if (std::cmp_less_equal(count, limits_.max_qp_wr)) return true;
  const CompletionQueue completions(*this, count + 1);
  const CmId id = channel_.bind(RDMA_PS_UDP, address_);
  ibv_qp_cap capacity{1, count, 1, parts, 0};
  return make_queue_pair(*id, domain(), IBV_QPT_UD, completions.get(), capacity) != nullptr;
} catch (const Error&) {
  return false;
}

bool Port::is_software() const {
  return limits_.vendor_id == kSoftwareVendor;
}

void Port::take_notifications() {
  ibv_cq* queue = nullptr;
  void* owner = nullptr;
  while (ibv_get_cq_event(completion_channel_.get(), &queue, &owner) == 0) {
    ibv_ack_cq_events(queue, 1);
    static_cast<CompletionQueue*>(owner)->armed_ = false;
  }
}

Region Port::register_host(Bytes range, unsigned access) const {
  Region region(register_range(domain(), range, access));
  if (region) return region;
  const int error = errno;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if ((error == ENOMEM || error == EPERM) && limit.rlim_cur != RLIM_INFINITY) {
    fail(ErrorCode::exhausted,
         "cannot pin {} KiB more for RDMA: the memlock limit is {} KiB; raise it with `ulimit -l unlimited` "
         "or LimitMEMLOCK=infinity",
         divide_up(range.size(), 1024), limit.rlim_cur / 1024);
  }
  fail(ErrorCode::system, "cannot register {} B with {}: {}", range.size(), name(), error_text(error));
}

void Port::check_room_to_pin(std::size_t bytes) const {
  const Buffer trial = allocate_host(bytes);
  register_host(trial.bytes(), 0).reset();
}

std::optional<Registration> Port::register_payload(Device& device, Bytes range, unsigned access) const {
  if (device.cpu_accessible()) return Registration{register_host(range, access), "host memory"};
  if (Region region{register_dmabuf(domain(), device, range, access)}) {
    return Registration{std::move(region), "GPUDirect by dma-buf"};
  }
  if (Region region{register_range(domain(), range, access)}) {
    return Registration{std::move(region), "GPUDirect by nvidia-peermem"};
  }
  return std::nullopt;
}

CompletionQueue::CompletionQueue(Port& port, std::size_t entries)
    : port_(port),
      queue_(made(ibv_create_cq(port.context(), static_cast<int>(entries), this, port.completion_channel(),
                                next_vector(*port.context())),
                  "create a completion queue")) {
  port.events().watch(get(), failed_);
}

std::span<const ibv_wc> CompletionQueue::poll() {
  const auto take = [this] { return ibv_poll_cq(get(), static_cast<int>(batch_.size()), batch_.data()); };
  int count = take();
  if (count == 0 && !armed_ && !port_.spinning()) {
    armed_ = true;
    // What came before the arming raises no notification.
    count = ibv_req_notify_cq(get(), 0) == 0 ? take() : -1;
  }
  if (count < 0) failed_ = true;
  return {batch_.data(), static_cast<std::size_t>(std::max(count, 0))};
}

}  // namespace framecast::engine::verbs
