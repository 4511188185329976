#include <thread>

#include "engine/host_device.hpp"
#include "engine/log.hpp"
#include "engine/poller.hpp"
#include "engine/verbs/connection.hpp"
#include "engine/verbs/send_group.hpp"
#include "mcast/rdma/rdma.hpp"
#include "mcast/rdma/window.hpp"

namespace framecast::mcast::rdma {
namespace {

namespace verbs = engine::verbs;

// A batch is one chain, one doorbell and one completion.
constexpr std::uint32_t kBatchPackets = 256;
// Fewer, since the card has nothing to do until the CPU has sealed them all.
constexpr std::uint32_t kSealedBatchPackets = 64;
constexpr std::uint32_t kBatches = 8;
// After a batch of so many packets, the next completion comes sooner than an interrupt could tell of it.
constexpr std::size_t kBusyPackets = 32;
constexpr Duration kBusyTime = std::chrono::microseconds(50);

RegisteredWindow& window_of(const LinkSetup& setup) {
  if (!setup.window)
    engine::fail(ErrorCode::unavailable, "the RDMA card of {} is gone", setup.interface.name);
  return *setup.window;
}

/// A sealed link's own: the card sends each payload from where the CPU has sealed it.
struct Sealing {
  Sealing(const LinkSetup& setup, const Layout& layout, const verbs::Port& port)
      : group(setup.keys),
        stride(layout.fragment_bytes),
        payloads(engine::allocate_host(std::size_t{kBatches} * kSealedBatchPackets * stride)),
        region(port.register_host(payloads.bytes(), 0)) {}

  [[nodiscard]] std::byte* place(const PacketBatch& batch, std::size_t packet) const {
    return payloads.data() + (batch.number() % kBatches * kSealedBatchPackets + packet) * stride;
  }

  GroupSealer group;
  std::size_t stride;
  engine::Buffer payloads;
  verbs::Region region;
};

class RdmaSendLink final : public SendLink {
 public:
  RdmaSendLink(const LinkSetup& setup, std::size_t mtu)
      : setup_(setup),
        window_(window_of(setup)),
        staged_(window_.registration() == nullptr && !setup.device->cpu_accessible()),
        port_(setup.interface, &window_.port()),
        layout_(setup.datagram_layout().fit(std::min(mtu, port_.mtu()), kRdmaAlignment)),
        queue_(*setup.device, layout_,
               {setup.keys ? kSealedBatchPackets : kBatchPackets, kBatches, staged_ && setup.stripes == 0}),
        queue_region_(port_.register_host(queue_.host_memory(), 0)),
        sealing_(setup.keys ? std::make_unique<Sealing>(setup, layout_, port_) : nullptr),
        group_(port_, setup.group, {kBatches * kBatchPackets, 0, 2, 1, verbs::kInlineBytes}, poller_,
               kGroupTag),
        listener_(verbs::listen(port_, channel_)),
        requests_(kBatchPackets),
        parts_(kBatchPackets) {
    poller_.add(port_.fd(), kCompletionTag);
    poller_.add(channel_.fd(), kConnectionTag);
  }

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  [[nodiscard]] Path path() const override {
    return describe(setup_, layout_, port_, window_.registration(),
                    (staged_ ? 1U : 0U) + (sealing_ ? 1U : 0U));
  }
  SendQueue& queue() override { return queue_; }

  [[nodiscard]] Endpoint endpoint() const override {
    return {verbs::listening_address(port_, *listener_), layout_.packet_bytes()};
  }

  void configure(SenderConfig& config) const override {
    config.layout = layout_;
    config.readable = window_.registration() != nullptr && !setup_.in_stripes();
  }

  [[nodiscard]] std::uint32_t read_key(const std::byte* payload) const override {
    return window_.region_of(payload).rkey;
  }

  bool tell(PeerId peer, ConstBytes message) override {
    return subscribers_.at(peer).connection->send(message);
  }

  void route(PeerId peer, std::uint32_t repair_port, std::size_t /*bytes_in_flight*/) override {
    verbs::Connection& connection = *subscribers_.at(peer).connection;
    Route& route = routes_[peer];
    route.destination = connection.route_to(repair_port);
    if (sealing_) route.seal = std::make_unique<PeerSeal>(*connection.association());
  }

  void close(PeerId peer) override { subscribers_.at(peer).closing = true; }

  bool poll(Sender& sender, Time now) override {
    port_.set_spinning(now < busy_until_);
    port_.events().read(now);
    for (const std::uint64_t tag : poller_.ready()) {
      if (tag == kCompletionTag) port_.take_notifications();
      if (tag == kConnectionTag) take_events(sender, now);
      if (tag == kGroupTag) group_.get()->check_membership();
    }
    const std::size_t batches_sent = group_.get() != nullptr ? group_.get()->poll().size() : 0;
    posted_ -= batches_sent;
    for (std::size_t i = 0; i < batches_sent; ++i) queue_.finish();
    for (auto& [peer, subscriber] : subscribers_) {
      while (const auto arrival = subscriber.connection->next()) {
        if (arrival->message) sender.on_message(peer, *arrival->message, now);
      }
    }
    return forget_closed(sender, now) || batches_sent > 0;
  }

  Time flush(Sender& sender, Time now) override {
    Time deadline = group_.recover(now);
    const std::size_t posted_before = posted_;
    for (PacketBatch* batch = nullptr; (batch = queue_.take()) != nullptr; ++posted_) {
      if (group_.get() != nullptr) post(*batch, *group_.get());
      if (batch->packets().size() >= kBusyPackets) busy_until_ = now + kBusyTime;
    }
    if (port_.spinning()) {
      if (posted_ == posted_before) std::this_thread::yield();
      deadline = now;
    }
    for (; group_.get() == nullptr && posted_ > 0;
         --posted_) {  // To the protocol, they are lost on the wire.
      queue_.finish();
      deadline = now;
    }
    std::erase_if(routes_, [&](const auto& entry) { return entry.second.needed_until <= queue_.finished(); });
    if (forget_closed(sender, now)) return now;
    // A disconnection that is sent while the port is down is lost, and stops Soft-RoCE's management for good.
    if (!failed_.empty() && port_.active()) failed_.clear();
    if (!failed_.empty()) deadline = std::min(deadline, now + kIdleHeartbeat);
    for (const auto& [peer, subscriber] : subscribers_)
      deadline = std::min(deadline, subscriber.linger_until);
    return deadline;
  }

 private:
  struct Subscriber {
    std::unique_ptr<verbs::Connection> connection;
    bool closing = false;
    Time linger_until = kNever;
  };

  // An address handle must outlive the sends that use it, and so may outlive its subscriber.
  struct Route {
    verbs::Destination destination;
    std::unique_ptr<PeerSeal> seal;
    std::uint64_t needed_until = UINT64_MAX;
  };

  void take_events(Sender& sender, Time now) {
    while (const std::optional<verbs::CmEvent> event = channel_.next()) {
      if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) accept(*event, sender, now);
      for (auto& [peer, subscriber] : subscribers_) {
        if (event->type != RDMA_CM_EVENT_CONNECT_REQUEST && subscriber.connection->id() == event->id) {
          subscriber.connection->on_event(*event);
        }
      }
    }
  }

  void accept(const verbs::CmEvent& request, Sender& sender, Time now) {
    try {
      const PeerId peer = sender.next_peer();
      verbs::Connection::Terms terms{.ticket = setup_.ticket};
      if (sealing_) terms.sealing = sealing_->group.terms();
      subscribers_.emplace(peer, Subscriber{verbs::Connection::accept(port_, request, terms)});
      sender.on_connect(peer, now);
    } catch (const Error& error) {
      engine::log_warning(fmt::format("turned a subscriber away: {}", error.what()));
    }
  }

  bool forget_closed(Sender& sender, Time now) {
    const std::size_t before = subscribers_.size();
    for (auto entry = subscribers_.begin(); entry != subscribers_.end();) {
      auto& [id, subscriber] = *entry;
      if (subscriber.closing) subscriber.linger_until = std::min(subscriber.linger_until, now + kLinger);
      const bool said_all = subscriber.closing && subscriber.connection->flushed();
      if (!said_all && now < subscriber.linger_until && subscriber.connection->fault().empty()) {
        ++entry;
        continue;
      }
      const PeerId peer = id;
      const std::string why = subscriber.connection->fault();
      const Hangup hangup = hangup_of(*subscriber.connection);
      if (hangup == Hangup::cut_off) failed_.push_back(std::move(subscriber.connection));
      entry = subscribers_.erase(entry);  // The queue pair goes first: only then may the sender free slots.
      sender.on_close(peer, why, hangup);
      if (const auto route = routes_.find(peer); route != routes_.end()) {
        route->second.needed_until = queue_.filled();
      }
    }
    return subscribers_.size() != before;
  }

  ibv_sge seal(const PacketBatch& batch, std::size_t index, const PacketBatch::Packet& packet) {
    const ConstBytes payload(packet.payload, packet.bytes);
    std::byte* place = sealing_->place(batch, index);
    packet.to == kEveryone ? sealing_->group.seal(batch.header(index), payload, place)
                           : routes_.at(packet.to).seal->seal(batch.header(index), payload, place);
    return verbs::gather(place, packet.bytes, sealing_->region->lkey);
  }

  // To send a packet inline, the CPU reads it, which it cannot in a GPU's memory.
  void post(PacketBatch& batch, verbs::Group& group) {
    std::size_t index = 0;
    for (const PacketBatch::Packet& packet : batch.packets()) {
      const verbs::Destination& to =
          packet.to == kEveryone ? group.everyone() : routes_.at(packet.to).destination;
      const Bytes header = batch.header(index);
      const bool own = staged_ || sealing_ || queue_.owns(packet.payload);
      parts_[index] = {
          verbs::gather(header.data(), header.size(), queue_region_->lkey),
          sealing_ ? seal(batch, index, packet)
                   : verbs::gather(packet.payload, packet.bytes,
                                   own ? queue_region_->lkey : window_.region_of(packet.payload).lkey)};
      ibv_send_wr& request = requests_[index];
      request.next = &request + 1;
      request.sg_list = parts_[index].data();
      request.num_sge = packet.bytes == 0 ? 1 : 2;  // To mlx5, an entry of length 0 means 2 GiB.
      request.opcode = IBV_WR_SEND;
      const bool inlined = header.size() + packet.bytes <= group.inline_bytes() &&
                           (own || packet.bytes == 0 || setup_.device->cpu_accessible());
      request.send_flags = inlined ? unsigned{IBV_SEND_INLINE} : 0U;
      request.wr.ud = {to.handle.get(), to.queue_pair, group.queue_key()};
      ++index;
    }
    // mlx5 frees the unsignalled requests only when this one's completion is polled.
    requests_[index - 1].next = nullptr;
    requests_[index - 1].send_flags |= IBV_SEND_SIGNALED;
    group.post(requests_.front());
  }

  // Queue pairs come last, so that they are gone before the memory and the address handles they use.
  LinkSetup setup_;
  RegisteredWindow& window_;
  bool staged_;
  verbs::Port port_;
  Layout layout_;
  SendQueue queue_;
  verbs::Region queue_region_;
  std::unique_ptr<Sealing> sealing_;  // Null in the clear.
  std::map<PeerId, Route> routes_;
  engine::Poller poller_;
  verbs::SendGroup group_;
  verbs::CmChannel channel_;
  verbs::CmId listener_;
  std::map<PeerId, Subscriber> subscribers_;
  std::vector<std::unique_ptr<verbs::Connection>> failed_;  // In the error state, they answer no READ.

  std::size_t posted_ = 0;  // Batches.
  Time busy_until_{};
  std::vector<ibv_send_wr> requests_;
  std::vector<std::array<ibv_sge, 2>> parts_;
};

}  // namespace

std::unique_ptr<SendLink> open_send_link(const LinkSetup& setup, std::size_t mtu) {
  return std::make_unique<RdmaSendLink>(setup, mtu);
}

}  // namespace framecast::mcast::rdma
