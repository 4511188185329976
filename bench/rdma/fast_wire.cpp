#include "fast_wire.hpp"

#include <bit>
#include <cstring>

#include "engine/device.hpp"
#include "engine/prefetch.hpp"
#include "framecast/core/limits.hpp"
#include "standin/state.hpp"

namespace framecast::bench {
namespace {

using engine::prefetch_for_writing;
using test::standin::card;

constexpr std::size_t kRoutingBytes = 40;
constexpr std::size_t kMaxAtOnce = 1024;

/// From one thread to one other.
template <class Item>
class Lane {
 public:
  Item& next() {
    prefetch_for_writing(reinterpret_cast<std::byte*>(&items_[(pushed_ + 512 / sizeof(Item)) % kSize]));
    return items_[pushed_++ % kSize];
  }
  void commit() { shown_ = pushed_; }
  [[nodiscard]] std::uint64_t waiting() const { return shown_ - popped_; }
  const Item& pop() { return items_[popped_++ % kSize]; }
  [[nodiscard]] const Item& peek(std::size_t ahead) const { return items_[(popped_ + ahead) % kSize]; }

 private:
  static constexpr std::size_t kSize = std::size_t{2} * test::standin::kMaxRequests;

  std::vector<Item> items_ = std::vector<Item>(kSize);
  alignas(64) std::uint64_t pushed_ = 0;
  alignas(64) std::atomic<std::uint64_t> shown_ = 0;
  alignas(64) std::uint64_t popped_ = 0;
};

struct Posted {
  std::byte* header;
  std::byte* payload;
  std::uint32_t header_bytes;
  std::uint32_t payload_bytes;
  std::uint64_t tag;  ///< A receive's id, or whether a send is signalled.
};

struct Completed {
  std::uint32_t id;
  std::uint32_t bytes;
};

struct Side {
  Lane<Posted> posted;
  Lane<Completed> completed;
  std::atomic<ibv_cq*> queue = nullptr;
  std::atomic<bool> armed = false;
};

/// One multicast group's.
struct Wire {
  std::uint32_t group = 0;
  Side sender;
  Side receiver;
  std::mutex mutex;
  FastWire::Counters counters;
  std::jthread thread;
};

struct Fabric {
  ibv_context_ops slow = card->context.ops;
  FastWire::Payloads payloads = FastWire::Payloads::stay;
  std::mutex opening;
  std::array<std::unique_ptr<Wire>, 2 + limits::kThreads> wires;
  std::atomic<std::size_t> count = 0;

  std::span<std::unique_ptr<Wire>> open() { return std::span(wires).first(count); }
};

std::unique_ptr<Fabric> fabric;

bool carry(Wire& wire);

Side* side_of(const ibv_cq* queue) {
  for (const std::unique_ptr<Wire>& wire : fabric->open()) {
    if (queue == wire->sender.queue) return &wire->sender;
    if (queue == wire->receiver.queue) return &wire->receiver;
  }
  return nullptr;
}

Wire& wire_of(std::uint32_t group) {
  const std::lock_guard lock(fabric->opening);
  for (const std::unique_ptr<Wire>& wire : fabric->open()) {
    if (wire->group == group) return *wire;
  }
  Wire& wire = *(fabric->wires.at(fabric->count) = std::make_unique<Wire>());
  wire.group = group;
  wire.sender.armed = wire.receiver.armed = true;
  wire.thread = std::jthread([&wire](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (!carry(wire)) std::this_thread::yield();
    }
  });
  ++fabric->count;
  return wire;
}

void stop_wires() {
  const std::lock_guard lock(fabric->opening);
  for (const std::unique_ptr<Wire>& wire : fabric->open()) wire->thread = {};
}

template <class Request>
void post(Side& side, ibv_cq* queue, const Request* request, std::uint64_t (*tag)(const Request&)) {
  side.queue.store(queue, std::memory_order_relaxed);
  for (; request != nullptr; request = request->next) {
    const ibv_sge header = request->sg_list[0];
    const ibv_sge payload = request->num_sge > 1 ? request->sg_list[1] : ibv_sge{};
    side.posted.next() = {std::bit_cast<std::byte*>(header.addr), std::bit_cast<std::byte*>(payload.addr),
                          header.length, payload.length, tag(*request)};
  }
  side.posted.commit();
}

int post_sends(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused) {
  if (qp->qp_type != IBV_QPT_UD) return fabric->slow.post_send(qp, first, refused);
  Side* side = side_of(qp->send_cq);  // The first send is a probe, to the group.
  if (side == nullptr) side = &wire_of(static_cast<test::standin::Handle*>(first->wr.ud.ah)->group).sender;
  post<ibv_send_wr>(*side, qp->send_cq, first, [](const ibv_send_wr& send) -> std::uint64_t {
    return send.send_flags & IBV_SEND_SIGNALED;
  });
  return 0;
}

int post_receives(ibv_qp* qp, ibv_recv_wr* first, ibv_recv_wr** refused) {
  if (qp->qp_type != IBV_QPT_UD) return fabric->slow.post_recv(qp, first, refused);
  Side* side = side_of(qp->recv_cq);
  if (side == nullptr) side = &wire_of(static_cast<test::standin::Qp*>(qp)->group).receiver;
  post<ibv_recv_wr>(*side, qp->recv_cq, first, [](const ibv_recv_wr& receive) { return receive.wr_id; });
  return 0;
}

int poll_queue(ibv_cq* queue, int most, ibv_wc* out) {
  Side* side = side_of(queue);
  if (side == nullptr)
    return static_cast<test::standin::Cq*>(queue)->has_entries ? fabric->slow.poll_cq(queue, most, out) : 0;
  const int count = static_cast<int>(std::min(side->completed.waiting(), static_cast<std::uint64_t>(most)));
  for (ibv_wc& completion : std::span(out, static_cast<std::size_t>(count))) {
    const Completed& done = side->completed.pop();
    completion = {};
    completion.wr_id = done.id;
    completion.byte_len = done.bytes;
  }
  return count;
}

// A sender's queue is armed before its first send says which it is, so each side starts armed.
int arm_queue(ibv_cq* queue, int solicited) {
  Side* side = side_of(queue);
  if (side == nullptr) return fabric->slow.req_notify_cq(queue, solicited);
  side->armed = true;
  return 0;
}

void complete(Side& side) {
  side.completed.commit();
  if (!side.armed || !side.armed.exchange(false)) return;
  const std::lock_guard lock(card->mutex);
  auto* queue = static_cast<test::standin::Cq*>(side.queue.load());
  static_cast<test::standin::CompletionChannel*>(queue->channel)->events.push(queue);
}

bool carry(Wire& wire) {
  const std::size_t count = std::min<std::size_t>(wire.sender.posted.waiting(), kMaxAtOnce);
  if (count == 0) return false;
  const std::lock_guard lock(wire.mutex);
  std::uint64_t receives = wire.receiver.posted.waiting();
  wire.counters.max_posted = std::max(wire.counters.max_posted, receives);
  wire.counters.packets += count;
  engine::Move run{};
  const auto copy_run = [&] {
    if (run.bytes == 0 || fabric->payloads == FastWire::Payloads::stay) return;
    test::standin::dma(run.to, run.from, run.bytes, fabric->payloads == FastWire::Payloads::by_gpu);
  };
  for (std::size_t i = 0; i < count; ++i) {
    constexpr std::size_t kAhead = 8;
    if (i + kAhead < count && receives > kAhead) {
      __builtin_prefetch(wire.sender.posted.peek(kAhead).header + 64);
      for (const std::size_t line : {0U, 64U})
        prefetch_for_writing(wire.receiver.posted.peek(kAhead).header + kRoutingBytes + line);
    }
    const Posted& send = wire.sender.posted.pop();
    if (send.tag != 0) wire.sender.completed.next() = {};
    if (receives == 0) {
      ++wire.counters.overruns;
      continue;
    }
    --receives;
    const Posted& receive = wire.receiver.posted.pop();
    std::memcpy(receive.header + kRoutingBytes, send.header, send.header_bytes);
    if (receive.payload != run.to + run.bytes || send.payload != run.from + run.bytes) {
      copy_run();
      run = {receive.payload, send.payload, 0};
    }
    run.bytes += send.payload_bytes;
    wire.receiver.completed.next() = {
        static_cast<std::uint32_t>(receive.tag),
        static_cast<std::uint32_t>(kRoutingBytes + send.header_bytes + send.payload_bytes)};
  }
  copy_run();
  if (wire.receiver.queue != nullptr) complete(wire.receiver);
  complete(wire.sender);
  return true;
}

}  // namespace

FastWire::FastWire(Payloads payloads) {
  fabric = std::make_unique<Fabric>();
  fabric->payloads = payloads;
  const std::lock_guard lock(card->mutex);
  card->prompt = true;
  card->context.ops.post_send = post_sends;
  card->context.ops.post_recv = post_receives;
  card->context.ops.poll_cq = poll_queue;
  card->context.ops.req_notify_cq = arm_queue;
}

FastWire::~FastWire() {
  stop_wires();
  card->context.ops = fabric->slow;
  fabric.reset();
}

FastWire::Counters FastWire::counters() {
  Counters sum;
  for (const std::unique_ptr<Wire>& wire : fabric->open()) {
    const std::lock_guard lock(wire->mutex);
    sum.packets += wire->counters.packets;
    sum.overruns += wire->counters.overruns;
    sum.max_posted += wire->counters.max_posted;
  }
  return sum;
}

}  // namespace framecast::bench

// The linker puts this first. An end that leaves its group is about to free what it posted, so the wires
// stop. NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" int __real_rdma_leave_multicast(rdma_cm_id* id, sockaddr* address);
extern "C" int __wrap_rdma_leave_multicast(rdma_cm_id* id, sockaddr* address) {
  framecast::bench::stop_wires();
  return __real_rdma_leave_multicast(id, address);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
