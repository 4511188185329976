#include "engine/checksum.hpp"
#include "engine/net/socket.hpp"
#include "engine/net/tcp.hpp"
#include "engine/net/udp.hpp"
#include "mcast/sockets/listener.hpp"
#include "mcast/sockets/sockets.hpp"
#include "mcast/udp/link_seals.hpp"
#include "mcast/udp/segment_peer.hpp"
#include "mcast/udp/udp.hpp"

namespace framecast::mcast::udp {
namespace {

// Loopback allows more, but offload already gives it 64 KiB a send, and repair is by the packet.
constexpr std::size_t kLargestMtu = 9000;
constexpr std::uint64_t kSocketTag = sockets::Listener::kFirstFreeTag;

Layout layout_for(const LinkSetup& setup, std::size_t mtu) {
  const std::size_t usable = std::min({mtu, setup.interface.mtu, kLargestMtu});
  return setup.datagram_layout().fit(usable -
                                     std::min(usable, engine::udp_overhead_bytes(setup.interface.address)));
}

class UdpSendLink final : public SendLink {
 public:
  UdpSendLink(const LinkSetup& setup, std::size_t mtu)
      : setup_(setup),
        layout_(layout_for(setup, mtu)),
        queue_(*setup.device, layout_, sockets::shape_for(setup, layout_)),
        seals_(setup.keys ? std::make_unique<LinkSeals>(setup.keys, layout_.packet_bytes()) : nullptr),
        listener_(poller_, engine::listen_tcp(setup.interface),
                  [this] { return seals_ ? seals_->terms() : engine::Association::Terms(); }) {
    if (sockets::opens_at_once(setup)) {
      open_sockets();
    } else {  // Only to learn that the interface can multicast.
      const engine::DatagramWriter trial(setup.interface, setup.group, 0);
    }
  }

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  [[nodiscard]] Path path() const override { return sockets::describe(setup_, layout_, seals_ ? 1 : 0); }
  [[nodiscard]] Endpoint endpoint() const override { return {listener_.address(), layout_.packet_bytes()}; }
  SendQueue& queue() override { return queue_; }

  void configure(SenderConfig& config) const override {
    config.layout = layout_;
    config.welcome.feedback_port = feedback_port();
  }

  bool tell(PeerId peer, ConstBytes message) override {
    if (const auto found = segment_peers_.find(peer); found != segment_peers_.end())
      return found->second.stream().send(message, Clock::now());
    if (const std::uint16_t port = std::exchange(probe_port_, 0); port != 0) {
      const engine::Address to = routes_.at(peer);
      segment_peers_.try_emplace(peer, message, sender_to(peer, to), setup_.interface, to.with_port(port));
      listener_.hand_over(peer);
    }
    return listener_.tell(peer, message);
  }

  void use_segments(PeerId /*peer*/, std::uint16_t probe_port) override { probe_port_ = probe_port; }

  void close(PeerId peer) override {
    const auto found = segment_peers_.find(peer);
    found != segment_peers_.end() ? found->second.close(Clock::now()) : listener_.close(peer);
  }

  [[nodiscard]] std::optional<Duration> unanswered(PeerId peer) const override {
    const auto found = segment_peers_.find(peer);
    return found != segment_peers_.end() ? found->second.unanswered(Clock::now())
                                         : listener_.unanswered(peer);
  }

  void route(PeerId peer, std::uint32_t repair_port, std::size_t /*bytes_in_flight*/) override {
    routes_[peer] = listener_.remote(peer).with_port(static_cast<std::uint16_t>(repair_port));
    if (seals_) seals_->add(peer, *listener_.association(peer));
  }

  void move_to(const engine::Interface& interface) override {
    if (writer_) move_sockets(interface);
    listener_.move_to(interface);
    setup_.interface = interface;
  }

  bool poll(Sender& sender, Time now) override {
    for (const std::uint64_t tag : poller_.ready()) {
      if (tag == kSocketTag) {
        read_feedback(sender, now);
      } else {
        listener_.on_ready(tag, sender, now, [&] {
          open_sockets();
          sender.membership().set_feedback_port(feedback_port());
        });
      }
    }
    return false;  // Whatever is left keeps the poller readable.
  }

  Time flush(Sender& sender, Time now) override {
    const bool closed_any = listener_.finish_closings(sender, [&](PeerId peer) {
      if (routes_.erase(peer) > 0 && seals_) seals_->retire(peer);
    });
    const Time due = tend_segment_peers(sender, now);
    return transmit() || closed_any ? now : due;
  }

 private:
  static constexpr int kReadsPerPoll = 32;

  [[nodiscard]] std::uint32_t feedback_port() const {
    return writer_ ? engine::local_address(writer_->peer_socket()).port : 0;
  }

  void open_sockets() {
    if (writer_) return;
    reader_ = std::make_unique<engine::DatagramReader>();
    writer_ =
        std::make_unique<engine::DatagramWriter>(setup_.interface, setup_.group, sockets::kMaxBatchPackets);
    watch_sockets();
  }

  void move_sockets(const engine::Interface& interface) {
    for (const engine::Fd* socket : {&writer_->peer_socket(), &writer_->group_socket()})
      poller_.remove(socket->get());
    try {
      writer_->move_to(interface);
    } catch (const Error&) {
      watch_sockets();
      throw;
    }
    watch_sockets();
  }

  void watch_sockets() {
    for (const engine::Fd* socket : {&writer_->peer_socket(), &writer_->group_socket()})
      poller_.add(socket->get(), kSocketTag);
    full_socket_ = -1;
  }

  void await_room(int socket) {
    if (socket == full_socket_) return;
    if (full_socket_ >= 0) poller_.change(full_socket_, kSocketTag, EPOLLIN);
    if (socket >= 0) poller_.change(socket, kSocketTag, EPOLLIN | EPOLLOUT);
    full_socket_ = socket;
  }

  SegmentStream::Send sender_to(PeerId peer, engine::Address to) {
    return [this, to, seal = seals_ ? seals_->of(peer) : nullptr](ConstBytes datagram) {
      engine::send_datagram(writer_->peer_socket(), to, seal ? seal->seal(datagram) : datagram);
    };
  }

  Time tend_segment_peers(Sender& sender, Time now) {
    Time due = kNever;
    for (auto entry = segment_peers_.begin(); entry != segment_peers_.end();) {
      auto& [id, peer] = *entry;
      due = std::min(due, peer.advance(now));
      if ((peer.closing() || peer.gone()) && routes_.erase(id) > 0) {
        sender.on_close(id, "the connection closed", Hangup::closed);
        due = now;
      }
      if (peer.gone() && seals_) seals_->retire(id);
      entry = peer.gone() ? segment_peers_.erase(entry) : std::next(entry);
    }
    return due;
  }

  void on_segment(const Prefix& prefix, ConstBytes segment, Sender& sender, Time now) {
    const auto peer = segment_peers_.find(prefix.number);
    if (peer == segment_peers_.end() || !peer->second.stream().owns(prefix)) {
      SegmentStream::turn_away(segment, sender_to(prefix.number, reader_->sender_of(segment)));
    } else if (const std::optional<ConstBytes> message = peer->second.stream().receive(segment, now)) {
      sender.on_message(prefix.number, *message, now);
    }
  }

  // An empty datagram only opens the subscriber's firewall.
  void read_feedback(Sender& sender, Time now) {
    for (int read = 0; read < kReadsPerPoll; ++read) {
      for (const Bytes datagram : reader_->read(writer_->peer_socket())) {
        if (!datagram.empty()) on_feedback(seals_ ? unseal(datagram) : datagram, sender, now);
      }
      if (reader_->drained()) return;
    }
  }

  // Empty unless it is good.
  ConstBytes unseal(Bytes datagram) {
    const std::shared_ptr<PeerSeal> seal = seals_->of(decode_prefix(datagram).value_or(Prefix()).number);
    return seal ? seal->unseal(datagram).value_or(ConstBytes()) : ConstBytes();
  }

  void on_feedback(ConstBytes datagram, Sender& sender, Time now) {
    if (const std::optional<Prefix> prefix = SegmentStream::recognise(datagram)) {
      on_segment(*prefix, datagram, sender, now);
    } else if (engine::has_good_checksum(datagram)) {
      sender.on_datagram(datagram.first(datagram.size() - engine::kChecksumBytes), now);
    } else {
      sender.on_damaged();
    }
  }

  // Checksums or seals as many packets as stay in the cache until the kernel copies them, in whole offloaded
  // sends.
  void load() {
    const std::size_t per_send =
        engine::DatagramWriter::segments(layout_.packet_bytes()) * layout_.packet_bytes();
    const std::size_t limit = engine::kCachedBytes / per_send * per_send;
    for (std::size_t bytes = 0; loaded_ < batch_->packets().size() && bytes < limit; ++loaded_) {
      const PacketBatch::Packet& packet = batch_->packets()[loaded_];
      const auto route = routes_.find(packet.to);
      if (packet.to != kEveryone && route == routes_.end()) continue;
      const Bytes header = batch_->header(loaded_);
      ConstBytes payload(packet.payload, packet.bytes);
      seals_ ? void(payload = seals_->seal(packet.to, header, payload, bytes))
             : engine::write_checksum(header, payload);
      writer_->add(packet.to == kEveryone ? setup_.group : route->second, header, payload);
      bytes += header.size() + payload.size();
    }
  }

  // One batch a poll, so that feedback is read and the next copy started between them.
  bool transmit() {
    if (batch_ == nullptr) batch_ = queue_.take();
    if (batch_ == nullptr) return false;
    bool written = writer_->write();
    while (written && loaded_ < batch_->packets().size()) {
      load();
      written = writer_->write();
    }
    await_room(written ? -1 : writer_->next_socket().get());
    if (!written) return false;
    batch_ = nullptr;
    loaded_ = 0;
    queue_.finish();
    return true;
  }

  LinkSetup setup_;
  Layout layout_;
  SendQueue queue_;
  std::unique_ptr<LinkSeals> seals_;  // Null in the clear.
  engine::Poller poller_{engine::Poller::Opening::late};
  sockets::Listener listener_;
  std::unique_ptr<engine::DatagramReader> reader_;  // These two are null until `open_sockets`.
  std::unique_ptr<engine::DatagramWriter> writer_;
  std::map<PeerId, engine::Address> routes_;
  std::map<PeerId, SegmentPeer> segment_peers_;  // After the writer, which sends their last segments.
  std::uint16_t probe_port_ = 0;                 // Of a peer that is about to be welcomed as one of those.
  PacketBatch* batch_ = nullptr;                 // The one that is being sent.
  std::size_t loaded_ = 0;                       // Its packets that the writer has been given.
  int full_socket_ = -1;                         // The poller watches it for room.
};

}  // namespace

std::unique_ptr<SendLink> open_send_link(const LinkSetup& setup, std::size_t mtu) {
  return std::make_unique<UdpSendLink>(setup, mtu);
}

}  // namespace framecast::mcast::udp
