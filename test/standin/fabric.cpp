// The stand-in's data path: posting, the wire, and completions.
#include "standin/state.hpp"

namespace framecast::test {
namespace standin {

Card* card = nullptr;

namespace {

constexpr std::size_t kGrhBytes = 40;

void complete(Qp& qp, ibv_cq* queue, const ibv_wc& result, std::uint32_t frees) {
  auto& cq = static_cast<Cq&>(*queue);
  if (cq.ruined) return;
  if (std::cmp_greater_equal(cq.entries.size(), cq.cqe)) card->broke("a completion queue overran");
  cq.entries.push_back({result, frees});
  cq.entries.back().completion.qp_num = qp.qp_num;
  cq.has_entries = true;
  if (std::exchange(cq.armed, false)) static_cast<CompletionChannel*>(cq.channel)->events.push(&cq);
}

// Of a failed completion, the opcode is not to be trusted: so make it mislead.
ibv_wc result_of(const Request& request, ibv_wc_status status, ibv_wc_opcode opcode, std::size_t bytes = 0) {
  ibv_wc result{};
  result.wr_id = request.header.wr_id;
  result.status = status;
  result.opcode = status == IBV_WC_SUCCESS ? opcode : IBV_WC_RDMA_READ;
  result.byte_len = static_cast<std::uint32_t>(bytes);
  return result;
}

void finish_send(Qp& qp, ibv_wc_status status) {
  const Request request = std::move(qp.sends.front());
  qp.sends.pop_front();
  ++qp.unsignalled;
  if (status == IBV_WC_SUCCESS && (request.header.send_flags & IBV_SEND_SIGNALED) == 0) return;
  const ibv_wc_opcode opcode = request.header.opcode == IBV_WR_SEND ? IBV_WC_SEND : IBV_WC_RDMA_READ;
  complete(qp, qp.send_cq, result_of(request, status, opcode), std::exchange(qp.unsignalled, 0));
}

const Region* region_for(const Qp& qp, const ibv_sge& part, unsigned access) {
  const auto found = card->regions.find(part.lkey);
  if (found != card->regions.end()) {
    const Region& region = *found->second;
    const auto start = reinterpret_cast<std::uintptr_t>(region.addr);
    if (region.pd == qp.pd && (region.access & access) == access && part.addr >= start &&
        part.addr + part.length <= start + region.length) {
      return &region;
    }
  }
  card->broke("a request used memory that its key does not cover");
  return nullptr;
}

void* pointer_to(const ibv_sge& part) {
  return reinterpret_cast<void*>(part.addr);  // NOLINT(performance-no-int-to-ptr)
}

Packet gather(const Qp& qp, const std::vector<ibv_sge>& parts, unsigned access) {
  Packet packet;
  for (const ibv_sge& part : parts) {
    const Region* region = region_for(qp, part, access);
    if (region == nullptr) continue;
    packet.resize(packet.size() + part.length);
    const auto copy = access == IBV_ACCESS_REMOTE_READ ? remote_dma : dma;
    copy(&packet[packet.size() - part.length], pointer_to(part), part.length, region->on_gpu);
    if (region->on_gpu && qp.qp_type == IBV_QPT_UD) ++card->counters.gathered_from_gpu;
  }
  return packet;
}

// By byte count, whatever the sender's entries were.
void scatter(const Qp& qp, const std::vector<ibv_sge>& parts, ConstBytes bytes) {
  for (const ibv_sge& part : parts) {
    const Region* region = region_for(qp, part, IBV_ACCESS_LOCAL_WRITE);
    const std::size_t count = std::min<std::size_t>(part.length, bytes.size());
    if (region == nullptr || count == 0) return;
    if (!region->on_gpu || !card->settings.gpu_writes_vanish)
      dma(pointer_to(part), bytes.data(), count, region->on_gpu);
    if (region->on_gpu && qp.qp_type == IBV_QPT_UD) ++card->counters.scattered_to_gpu;
    if (region->on_gpu && qp.qp_type == IBV_QPT_RC) card->counters.read_into_gpu += count;
    bytes = bytes.subspan(count);
  }
  if (!bytes.empty()) card->broke("a packet was larger than the posted receive");
}

void receive(Qp& qp, ConstBytes bytes) {
  scatter(qp, qp.receives.front().parts, bytes);
  complete(qp, qp.recv_cq, result_of(qp.receives.front(), IBV_WC_SUCCESS, IBV_WC_RECV, bytes.size()), 0);
  qp.receives.pop_front();
}

bool happens(double chance) {
  return std::bernoulli_distribution(chance)(card->random);
}

void deliver_datagram(Qp& qp, ConstBytes packet) {
  const auto arrive = [&](const Packet& arriving) {
    if (!qp.receives.empty()) {
      receive(qp, arriving);
    } else if (qp.capacity.max_recv_wr > 0) {
      ++card->counters.receive_overruns;
    }
  };
  const FabricSettings& settings = card->settings;
  if (happens(settings.loss)) return;
  Packet routed(kGrhBytes + packet.size(), std::byte{0xEE});
  copy_bytes(packet, routed.data() + kGrhBytes);
  if (!qp.delayed && happens(settings.reordering)) {
    qp.delayed = std::move(routed);
    return;
  }
  arrive(routed);
  if (happens(settings.duplication)) arrive(routed);
  if (qp.delayed && happens(0.25)) {
    arrive(*qp.delayed);
    qp.delayed.reset();
  }
}

Packet content_of(const Qp& qp, const Request& request) {
  return request.parts.empty() ? request.inlined : gather(qp, request.parts, 0);
}

void send_datagram(Qp& qp, const Request& request) {
  const auto& to = request.header.wr.ud;
  const Packet packet = content_of(qp, request);
  if (packet.size() > card->settings.mtu) card->broke("a UD send was larger than the MTU");
  if (card->settings.records) card->datagrams.push_back(packet);
  const std::uint32_t group = static_cast<const Handle*>(to.ah)->group;
  if (static_cast<const Handle*>(to.ah)->gid_index != card->gid_index) return;
  for (const auto& [number, other] : card->queue_pairs) {
    const bool addressed = to.remote_qpn == kMulticastQueuePair ? group != 0 && other->group == group
                                                                : group == 0 && number == to.remote_qpn;
    if (addressed && other->qp_type == IBV_QPT_UD && to.remote_qkey == kQueueKey)
      deliver_datagram(*other, packet);
  }
}

// Carries out the queue pair's next send. Returns false if there is none, or it must wait.
bool step(Qp& qp) {
  if (qp.sends.empty()) return false;
  const Request& request = qp.sends.front();
  const auto peer = card->queue_pairs.find(qp.peer);
  if (qp.qp_type == IBV_QPT_UD) {
    send_datagram(qp, request);
  } else if (peer == card->queue_pairs.end() || peer->second->broken) {
    finish_send(qp, IBV_WC_RETRY_EXC_ERR);
    break_queue_pair(qp);
    return true;
  } else if (request.header.opcode == IBV_WR_RDMA_READ) {
    if (card->reads_allowed == 0) return false;
    --card->reads_allowed;
    const auto& from = request.header.wr.rdma;
    const ibv_sge remote{from.remote_addr, request.parts.front().length, from.rkey};
    scatter(qp, request.parts, gather(*peer->second, {remote}, IBV_ACCESS_REMOTE_READ));
    ++card->counters.reads;
  } else if (peer->second->receives.empty()) {
    if (!card->settings.multicast) card->broke("an RC send found no receive, which iWARP does not survive");
    return false;
  } else {
    const Packet message = content_of(qp, request);
    if (card->settings.records) card->sends.push_back(message);
    card->counters.rc_sent += message.size();
    receive(*peer->second, message);
  }
  finish_send(qp, IBV_WC_SUCCESS);
  return true;
}

void run_wire(const std::stop_token& stop) {
  for (;; std::this_thread::yield()) {
    std::unique_lock lock(card->mutex);
    const auto step_all = [] {
      bool moved = false;
      for (const auto& [number, qp] : card->queue_pairs) {
        for (int burst = 0; burst < 16 && step(*qp); ++burst) moved = true;
      }
      return moved;
    };
    if (!card->work.wait(lock, stop, step_all)) return;
  }
}

int check_parts(const std::vector<ibv_sge>& parts, std::uint32_t most) {
  if (parts.size() > most) return card->broke("a request had more entries than the queue pair allows");
  if (std::ranges::count(parts, 0U, &ibv_sge::length) > 0)
    return card->broke("an entry of length 0 means 2 GiB");
  return 0;
}

// The CPU copies the bytes as it posts them, and needs no key.
int take_inline(const Qp& qp, Request& request) {
  if (request.header.opcode != IBV_WR_SEND) return card->broke("a READ cannot be inline");
  for (const ibv_sge& part : std::exchange(request.parts, {})) {
    if (on_gpu(pointer_to(part))) return card->broke("an inline send has the CPU read a GPU's memory");
    const auto* bytes = static_cast<const std::byte*>(pointer_to(part));
    request.inlined.insert(request.inlined.end(), bytes, bytes + part.length);
  }
  ++(qp.qp_type == IBV_QPT_UD ? card->counters.ud_inline : card->counters.rc_inline);
  return request.inlined.size() > qp.capacity.max_inline_data ? card->broke("an inline send was too large")
                                                              : 0;
}

int post_send(ibv_qp* handle, ibv_send_wr* first, ibv_send_wr** refused) {
  const std::lock_guard lock(card->mutex);
  auto& qp = static_cast<Qp&>(*handle);
  const bool datagram = qp.qp_type == IBV_QPT_UD;
  if (datagram) ++card->counters.ud_posts;
  for (*refused = first; *refused != nullptr; *refused = (*refused)->next) {
    const ibv_send_wr& request = **refused;
    Request taken{request, {request.sg_list, request.sg_list + request.num_sge}};
    if (const int error = check_parts(taken.parts, qp.capacity.max_send_sge)) return error;
    if (const int error = (request.send_flags & IBV_SEND_INLINE) != 0 ? take_inline(qp, taken) : 0)
      return error;
    if (qp.sends_held == qp.capacity.max_send_wr) {
      return card->broke(
          "the send queue overflowed: entries are freed only when a later completion is polled");
    }
    ++qp.sends_held;
    qp.sends.push_back(std::move(taken));
    if (datagram) ++card->counters.ud_sends;
    if (datagram && (request.send_flags & IBV_SEND_SIGNALED) != 0) ++card->counters.ud_signalled;
  }
  if (qp.broken) break_queue_pair(qp);
  while (card->prompt && step(qp)) continue;
  if (!qp.sends.empty()) card->work.notify_all();
  return 0;
}

int post_receive(ibv_qp* handle, ibv_recv_wr* first, ibv_recv_wr** refused) {
  const std::lock_guard lock(card->mutex);
  auto& qp = static_cast<Qp&>(*handle);
  for (*refused = first; *refused != nullptr; *refused = (*refused)->next) {
    Request request{{}, {(*refused)->sg_list, (*refused)->sg_list + (*refused)->num_sge}};
    request.header.wr_id = (*refused)->wr_id;
    if (const int error = check_parts(request.parts, qp.capacity.max_recv_sge)) return error;
    if (qp.receives.size() == qp.capacity.max_recv_wr) return card->broke("the receive queue overflowed");
    const Region* region = region_for(qp, request.parts.front(), IBV_ACCESS_LOCAL_WRITE);
    if (region != nullptr && region->on_gpu)
      card->broke("a receive's first bytes are for the CPU, but on a GPU");
    qp.receives.push_back(std::move(request));
  }
  if (qp.broken) break_queue_pair(qp);
  if (card->any_queue_pair([](const Qp& other) { return !other.sends.empty(); })) card->work.notify_all();
  return 0;
}

int poll_completions(ibv_cq* handle, int most, ibv_wc* out) {
  const std::lock_guard lock(card->mutex);
  if (static_cast<Cq*>(handle)->ruined) return 0;
  auto& entries = static_cast<Cq*>(handle)->entries;
  int count = 0;
  for (; count < most && !entries.empty(); entries.pop_front()) {
    out[count++] = entries.front().completion;
    card->queue_pairs.at(entries.front().completion.qp_num)->sends_held -= entries.front().frees;
  }
  static_cast<Cq*>(handle)->has_entries = !entries.empty();
  return count;
}

int arm(ibv_cq* handle, int /*solicited_only*/) {
  const std::lock_guard lock(card->mutex);
  static_cast<Cq*>(handle)->armed = true;
  ++card->counters.arms;
  return 0;
}

}  // namespace

void break_queue_pair(Qp& qp) {
  qp.broken = true;
  while (!qp.sends.empty()) finish_send(qp, IBV_WC_WR_FLUSH_ERR);
  for (; !qp.receives.empty(); qp.receives.pop_front()) {
    complete(qp, qp.recv_cq, result_of(qp.receives.front(), IBV_WC_WR_FLUSH_ERR, IBV_WC_RECV), 0);
  }
}

}  // namespace standin

using standin::card;

StandInFabric::StandInFabric(const FabricSettings& settings) {
  card = new standin::Card(settings);
  card->context.device = &card->device;
  card->context.num_comp_vectors = standin::kVectors;
  card->context.async_fd = card->events.signal.get();
  card->context.ops.post_send = standin::post_send;
  card->context.ops.post_recv = standin::post_receive;
  card->context.ops.poll_cq = standin::poll_completions;
  card->context.ops.req_notify_cq = standin::arm;
  card->wire = std::jthread(standin::run_wire);
}

StandInFabric::~StandInFabric() {
  card->wire = {};
  delete std::exchange(card, nullptr);
}

void StandInFabric::change(const FabricSettings& settings) {
  const std::lock_guard lock(card->mutex);
  card->settings = settings;
}

void StandInFabric::inject(ConstBytes packet) {
  const std::lock_guard lock(card->mutex);
  for (const auto& [number, qp] : card->queue_pairs) {
    if (qp->group != 0) standin::deliver_datagram(*qp, packet);
  }
}

void StandInFabric::revoke_joins() {
  const std::lock_guard lock(card->mutex);
  for (standin::Id* id : card->ids) {
    if (id->ps != RDMA_PS_UDP || id->qp == nullptr) continue;
    static_cast<standin::Qp*>(id->qp)->group = 0;
    standin::post_event(*id, RDMA_CM_EVENT_MULTICAST_ERROR, -ENETRESET);
  }
}

namespace {

// Only a subscriber's datagram queue pair receives, and its connected one is made before its peer.
void for_queue_pairs(bool datagram, bool of_publishers, void (*act)(standin::Qp&)) {
  const std::lock_guard lock(card->mutex);
  for (const auto& [number, qp] : card->queue_pairs) {
    const bool publishers = datagram ? qp->capacity.max_recv_wr == 0 : number > qp->peer;
    if ((qp->qp_type == IBV_QPT_UD) == datagram && publishers == of_publishers) act(*qp);
  }
  card->work.notify_all();
}

void ruin(standin::Qp& qp) {
  static_cast<standin::Cq*>(qp.send_cq)->ruined = true;
  standin::break_queue_pair(qp);
}

}  // namespace

void StandInFabric::break_queue_pairs(bool datagram, bool of_publishers) {
  for_queue_pairs(datagram, of_publishers, standin::break_queue_pair);
}

void StandInFabric::overrun_completion_queues(bool datagram, bool of_publishers) {
  for_queue_pairs(datagram, of_publishers, [](standin::Qp& qp) {
    ruin(qp);
    card->events.push({{.cq = qp.send_cq}, IBV_EVENT_CQ_ERR});
  });
}

void StandInFabric::move_gid() {
  const std::lock_guard lock(card->mutex);
  ++card->gid_index;
  card->events.push({{.port_num = 1}, IBV_EVENT_GID_CHANGE});
}

void StandInFabric::unplug() {
  const std::lock_guard lock(card->mutex);
  card->plugged_in = false;
  ++card->plugging;
  for (const auto& [number, qp] : card->queue_pairs) ruin(*qp);
  card->events.push({{}, IBV_EVENT_DEVICE_FATAL});
  for (standin::Id* id : card->ids) {
    id->listening = false;
    id->peer = nullptr;
    standin::post_event(*id, RDMA_CM_EVENT_DEVICE_REMOVAL);
  }
}

void StandInFabric::plug_in() {
  const std::lock_guard lock(card->mutex);
  card->plugged_in = true;
}

void StandInFabric::allow_reads(std::size_t count) {
  const std::lock_guard lock(card->mutex);
  card->reads_allowed = count;
  card->work.notify_all();
}

std::vector<std::vector<std::byte>> StandInFabric::traffic(bool datagrams) {
  const std::lock_guard lock(card->mutex);
  return datagrams ? card->datagrams : card->sends;
}

FabricCounters StandInFabric::counters() {
  const std::lock_guard lock(card->mutex);
  return card->counters;
}

std::vector<std::string> StandInFabric::faults() {
  const std::lock_guard lock(card->mutex);
  std::vector<std::string> faults = card->faults;
  if (card->open_handles != 0)
    faults.push_back(std::to_string(card->open_handles) + " handles are still open");
  return faults;
}

}  // namespace framecast::test

std::shared_ptr<void> framecast::test::open_fabric(const FabricSettings& settings) {
  return std::make_shared<StandInFabric>(settings);
}

std::vector<std::string> framecast::test::fabric_faults() {
  return StandInFabric::faults();
}

void framecast::test::expect_torn_reads() {
  const std::lock_guard lock(standin::card->mutex);
  standin::card->reads_may_tear = true;
}
