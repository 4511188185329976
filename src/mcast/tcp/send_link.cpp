#include "mcast/rdma/lender.hpp"
#include "mcast/sockets/listener.hpp"
#include "mcast/tcp/tree_links.hpp"

namespace framecast::mcast::tcp {
namespace {

using engine::FramedConnection;

constexpr std::uint64_t kListenerTag = sockets::Listener::kFirstFreeTag;
constexpr std::size_t kMaxReservedBytes = 128U << 20U;
constexpr std::size_t kReservedForReferences = 256U << 10U;

// A reference is all that a batch needs for a frame, and a probe needs no padding.
SendQueue queue_for(const LinkSetup& setup, const Layout& layout) {
  if (!setup.readable) return {*setup.device, layout, sockets::shape_for(setup, layout)};
  return {*setup.device, setup.layout(), {sockets::kMaxBatchPackets, 1, false}};
}

std::unique_ptr<engine::StreamListener> listen_for(Purpose purpose, const LinkSetup& setup) {
  if (setup.everywhere) return engine::listen_tcp_everywhere(setup.interface);
  if (!setup.unicast) return engine::listen_tcp(setup.interface);
  return engine::verbs::listen_rc(setup.interface, terms_for(purpose, setup, &setup.window->port()));
}

class TcpSendLink final : public SendLink {
 public:
  explicit TcpSendLink(const LinkSetup& setup)
      : setup_(setup),
        layout_(layout_for(setup)),
        queue_(queue_for(setup, layout_)),
        references_(setup.readable ? sockets::kMaxBatchPackets : 0),
        listener_(poller_, listen_for(Purpose::messages, setup),
                  std::bind_front(publishers_terms, setup.keys)) {
    if (sockets::opens_at_once(setup)) listen_for_packets();
    if (setup.readable)
      probe_.resize(engine::verbs::kLargestMtu / sizeof(rdma::Reference), {.bytes = layout_.fragment_bytes});
  }

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  [[nodiscard]] Endpoint endpoint() const override {
    return {setup_.interface.address.with_port(listener_.address().port), layout_.packet_bytes(),
            setup_.readable};
  }
  SendQueue& queue() override { return queue_; }

  [[nodiscard]] Path path() const override {
    if (!setup_.readable) return describe(setup_, layout_, setup_.keys ? 1 : 0);
    return rdma::describe(setup_, layout_, setup_.window->port(), setup_.window->registration(), 0);
  }

  void configure(SenderConfig& config) const override {
    config.layout = layout_;
    config.reliable = true;
    config.readable = setup_.readable;
    config.has_tree = !setup_.unicast;
    config.welcome.feedback_port = packet_listener_ ? packet_listener_->address().port : 0;
  }

  bool tell(PeerId peer, ConstBytes message) override { return listener_.tell(peer, message); }
  void close(PeerId peer) override { listener_.close(peer); }
  [[nodiscard]] std::optional<Duration> unanswered(PeerId peer) const override {
    return listener_.unanswered(peer);
  }

  void route(PeerId peer, std::uint32_t /*repair_port*/, std::size_t bytes_in_flight) override {
    Route& route = routes_[peer];
    route.reserve_bytes =
        std::min(bytes_in_flight, setup_.readable ? kReservedForReferences : kMaxReservedBytes);
    if (setup_.readable) route.lender.emplace(*setup_.window);
  }

  void revoke(PeerId peer, std::uint64_t lane_sequence) override {
    const auto route = routes_.find(peer);
    if (route == routes_.end()) return;
    if (std::optional<rdma::Lender>& lender = route->second.lender) lender->revoke(lane_sequence);
  }

  [[nodiscard]] Duration clear_round_trip(PeerId peer) const override {
    const auto route = routes_.find(peer);
    const bool attached = route != routes_.end() && route->second.connection != nullptr;
    return attached ? route->second.connection->clear_round_trip() : Duration();
  }

  void feed(PeerId peer, std::optional<std::uint32_t> next_packet) override {
    Route& route = routes_.at(peer);
    route.cursor = next_packet;
    if (route.connection != nullptr) route.connection->limit_unsent(kTreeQueueBytes);
  }

  [[nodiscard]] HostAddress host_of(PeerId peer) const override { return listener_.remote(peer).ip; }

  [[nodiscard]] bool congested(PeerId peer) const override {
    const FramedConnection* connection = routes_.at(peer).connection;
    return connection != nullptr && connection->backlog() > 0;
  }

  void move_to(const engine::Interface& interface) override {
    if (setup_.unicast) return;
    if (!setup_.everywhere) {
      if (packet_listener_) sockets::move_listener(packet_listener_, interface, poller_, kListenerTag);
      listener_.move_to(interface);
    }
    setup_.interface = interface;
  }

  void call(const CallBack& request, Sender& sender, Time now) override {
    if (setup_.unicast) return;
    const auto connect = [&] { return engine::connect_tcp(request.from, request.to); };
    listener_.adopt(connect(), sender, now,
                    Greeting{request.secret, std::uint64_t(Purpose::messages)}.bytes());
    add_line(connect(), Greeting{request.secret, std::uint64_t(Purpose::packets)}.bytes());
  }

  bool poll(Sender& sender, Time now) override {
    for (const std::uint64_t tag : poller_.ready()) {
      if (tag < kListenerTag) {
        listener_.on_ready(tag, sender, now, [&] {
          listen_for_packets();
          sender.membership().set_feedback_port(packet_listener_->address().port);
        });
      } else if (tag == kListenerTag) {
        accept_line();
      } else {
        serve(tag, sender, now);
      }
    }
    return false;  // Whatever is left keeps the poller readable.
  }

  Time flush(Sender& sender, Time now) override {
    const bool closed_any = listener_.finish_closings(sender, [&](PeerId peer) {
      if (const auto route = routes_.extract(peer); !route.empty()) lines_.erase(route.mapped().tag);
    });
    PacketBatch* batch = queue_.take();
    if (batch != nullptr) transmit(*batch);
    pour_ring();
    return closed_any || batch != nullptr ? now : kNever;
  }

 private:
  /// A connection for packets. It has no peer until its first message has shown the ticket.
  struct Line {
    Line(const FramedConnection::Setup& setup, std::unique_ptr<engine::ByteStream> stream)
        : connection(setup, std::move(stream)) {}

    FramedConnection connection;
    PeerId peer = kEveryone;
  };

  struct Route {
    std::size_t reserve_bytes = 0;
    std::uint64_t tag = 0;
    FramedConnection* connection = nullptr;
    std::optional<rdma::Lender> lender;
    std::optional<std::uint32_t> cursor;  ///< In the ring, while it is fed.
  };

  void listen_for_packets() {
    if (packet_listener_) return;
    packet_listener_ = listen_for(Purpose::packets, setup_);
    poller_.add(packet_listener_->fd(), kListenerTag);
  }

  void accept_line() {
    std::unique_ptr<engine::ByteStream> stream = packet_listener_->accept();
    if (!stream) return;
    if (!setup_.everywhere) stream->keep_to(setup_.interface);
    add_line(std::move(stream));
  }

  void add_line(std::unique_ptr<engine::ByteStream> stream, ConstBytes greeting = {}) {
    if (lines_.size() >= 2 * limits::kSubscribers) {  // Callers that never spoke make way.
      std::erase_if(lines_, [](const auto& line) { return line.second.peer == kEveryone; });
    }
    ++last_tag_;
    const FramedConnection::Setup setup{.poller = poller_,
                                        .tag = last_tag_,
                                        .largest_input = kMaxMessageBytes,
                                        .passes_damaged = true,
                                        .sealing = publishers_terms(setup_.keys),
                                        .greeting = greeting};
    lines_.try_emplace(last_tag_, setup, std::move(stream));
  }

  void serve(std::uint64_t tag, Sender& sender, Time now) {
    const auto found = lines_.find(tag);
    if (found == lines_.end()) return;
    Line& line = found->second;
    line.connection.flush();
    bool stranger = false;
    while (const std::optional<ConstBytes> message = line.connection.receive()) {
      if (!line.connection.intact()) {
        sender.on_damaged();
      } else if (line.peer != kEveryone) {
        sender.on_datagram(*message, now);
      } else if (!attach(tag, line, sender.on_attach(*message))) {
        stranger = true;
        break;
      }
    }
    if (!stranger && line.connection.fault().empty()) return;
    // The subscriber hangs up its other connection too, after the goodbye that may still be on its way there.
    if (line.peer != kEveryone) routes_.at(line.peer).connection = nullptr;
    if (line.connection.ending().cut_off)
      listener_.close(line.peer, line.connection.fault(), Hangup::cut_off);
    lines_.erase(found);
  }

  bool attach(std::uint64_t tag, Line& line, std::optional<PeerId> peer) {
    const auto route = peer ? routes_.find(*peer) : routes_.end();
    if (route == routes_.end() || route->second.tag != 0) return false;
    route->second.tag = tag;
    route->second.connection = &line.connection;
    line.peer = route->first;
    line.connection.reserve(route->second.reserve_bytes);
    return true;
  }

  ConstBytes refer_to(const PacketBatch::Packet& packet, const rdma::Lender& lender,
                      rdma::Reference& place) const {
    if (packet.heartbeat && packet.bytes > 0) return std::as_bytes(std::span(probe_));
    place = lender.refer_to(packet);
    return std::as_bytes(std::span(&place, 1));
  }

  void keep(ConstBytes header, const PacketBatch::Packet& packet) {
    if (!ring_) ring_.emplace(credit_for(layout_), layout_.packet_bytes());
    ring_->push(header, {packet.payload, packet.bytes});
  }

  void pour_ring() {
    for (auto& [peer, route] : routes_) {
      if (ring_ && route.cursor && route.connection != nullptr)
        pour(*ring_, *route.cursor, *route.connection);
    }
  }

  // What a socket will not take is copied, so that one slow subscriber delays no other. Credit bounds that.
  void transmit(PacketBatch& batch) {
    FramedConnection* current = nullptr;
    std::size_t index = 0;
    for (const PacketBatch::Packet& packet : batch.packets()) {
      const ConstBytes header = batch.header(index++);
      if (packet.to == kEveryone) keep(header, packet);
      const auto route = routes_.find(packet.to);
      FramedConnection* connection = route == routes_.end() ? nullptr : route->second.connection;
      if (connection == nullptr || (packet.heartbeat && connection->backlog() > 0)) continue;
      if (current != nullptr && current != connection) current->flush();
      current = connection;
      if (const std::optional<rdma::Lender>& lender = route->second.lender) {
        current->add(header, refer_to(packet, *lender, references_[index - 1]));
      } else {
        current->add(header, {packet.payload, packet.bytes});
      }
    }
    if (current != nullptr) current->flush();
    queue_.finish();
  }

  LinkSetup setup_;
  Layout layout_;
  SendQueue queue_;
  std::vector<rdma::Reference> references_;  // By packet of the batch.
  std::vector<rdma::Reference> probe_;  // One, and padding that needs the fabric's whole MTU, as READs will.
  std::map<PeerId, Route> routes_;      // Before the connections, which may READ from them.
  engine::Poller poller_{engine::Poller::Opening::late};
  sockets::Listener listener_;
  std::unique_ptr<engine::StreamListener> packet_listener_;
  std::map<std::uint64_t, Line> lines_;  // By tag.
  std::uint64_t last_tag_ = kListenerTag;
  std::optional<PacketRing> ring_;  // Once it has had a tree.
};

}  // namespace

std::unique_ptr<SendLink> open_send_link(const LinkSetup& setup) {
  return std::make_unique<TcpSendLink>(setup);
}

}  // namespace framecast::mcast::tcp
