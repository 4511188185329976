#include "engine/net/socket.hpp"
#include "engine/net/tcp.hpp"
#include "engine/net/udp.hpp"
#include "engine/poller.hpp"
#include "mcast/udp/stage.hpp"
#include "mcast/udp/udp.hpp"

namespace framecast::mcast::udp {
namespace {

constexpr int kReadsPerTurn = 2;
constexpr std::size_t kMostMoves = 4096;

enum Tag : std::uint8_t { kGroupTag, kUnicastTag, kConnectionTag };

Layout layout_for(const LinkSetup& setup, const Endpoint& publisher) {
  const std::size_t needed = publisher.packet_bytes + engine::kUdpOverheadBytes;
  if (needed > setup.interface.mtu) {
    engine::fail(
        ErrorCode::conflict,
        "the publisher's packets need an MTU of {0}, and {1} has {2}; raise it, or publish with an MTU "
        "of {2}",
        needed, setup.interface.name, setup.interface.mtu);
  }
  return Layout::fit(setup.frame_bytes, setup.control_bytes, publisher.packet_bytes);
}

class UdpReceiveLink final : public ReceiveLink {
 public:
  UdpReceiveLink(const LinkSetup& setup, const Endpoint& publisher)
      : setup_(setup),
        layout_(layout_for(setup, publisher)),
        stage_(setup.device->cpu_accessible()
                   ? nullptr
                   : std::make_unique<Stage>(*setup.device, engine::DatagramReader::kMostBytes)),
        mover_(setup.device->copy_queue(engine::Device::Route::across_bus), kMostMoves + setup.slots.count),
        group_(engine::open_group_socket(setup.interface, setup.group)),
        unicast_(engine::open_unicast_socket(setup.interface)),
        connection_(std::make_unique<engine::TcpConnection>(
            engine::TcpConnection::connect(setup.interface.address, publisher.address, kMostMessageBytes))),
        capacity_(static_cast<std::uint32_t>(engine::datagram_capacity(
            group_, std::min(layout_.packet_bytes(), layout_.header_bytes() + layout_.frame_bytes)))) {
    watch_sockets(true);
    poller_.add(connection_->fd(), kConnectionTag);
    poller_.await_room(connection_->fd(), kConnectionTag, true);
  }

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  [[nodiscard]] Path path() const override { return describe(setup_, layout_, 1); }
  [[nodiscard]] std::uint32_t free_entries() const override { return capacity_; }
  engine::Mover& mover() override { return mover_; }

  void configure(ReceiverConfig& config) const override {
    config.layout = layout_;
    config.ring_entries = capacity_;
    config.repair_port = engine::local_address(unicast_).port;
  }

  bool tell(ConstBytes message) override {
    connection_->send(message);
    return true;
  }

  bool feed_back(std::uint32_t port, ConstBytes message) override {
    sockaddr_in to = engine::Address{connection_->remote().ip, static_cast<std::uint16_t>(port)}.native();
    return sendto(unicast_.get(), message.data(), message.size(), 0, engine::as_sockaddr(to), sizeof to) >= 0;
  }

  bool read(const Fetch& /*fetch*/) override { return false; }

  bool poll(Receiver& receiver, Time now) override {
    watch_sockets(has_room());
    bool more = false;
    for (const std::uint64_t tag : poller_.ready()) {
      if (tag == kConnectionTag) {
        read_messages(receiver, now);
      } else {
        more = read_packets(tag == kGroupTag ? group_ : unicast_, receiver, now) || more;
      }
    }
    // What a publisher sent before it went away is still worth having.
    if (!more && watching_ && !connection_->fault().empty())
      receiver.session().on_close(connection_->fault());
    return more;
  }

  void close() override {
    watch_sockets(false);
    poller_.remove(connection_->fd());
    group_ = {};
    unicast_ = {};
    connection_.reset();
  }

 private:
  bool has_room() { return !stage_ || stage_->make_room(mover_); }

  // While the GPU is too far behind, packets wait in the sockets, and must not keep waking the loop.
  void watch_sockets(bool wanted) {
    if (std::exchange(watching_, wanted) == wanted) return;
    if (wanted) {
      poller_.add(group_.get(), kGroupTag);
      poller_.add(unicast_.get(), kUnicastTag);
    } else {
      poller_.remove(group_.get());
      poller_.remove(unicast_.get());
    }
  }

  void read_messages(Receiver& receiver, Time now) {
    if (!std::exchange(connected_, true)) {
      poller_.await_room(connection_->fd(), kConnectionTag, false);
      connection_->finish_connect();
      if (connection_->fault().empty()) receiver.session().on_connect();
    }
    while (const std::optional<ConstBytes> message = connection_->receive())
      receiver.on_message(*message, now);
  }

  bool read_packets(const engine::Fd& socket, Receiver& receiver, Time now) {
    for (int read = 0; read < kReadsPerTurn; ++read) {
      if (!has_room()) return true;
      for (const ConstBytes datagram : reader_.read(socket)) land(datagram, receiver, now);
      if (reader_.drained()) return false;
    }
    return true;
  }

  void land(ConstBytes datagram, Receiver& receiver, Time now) {
    const ConstBytes header = datagram.first(std::min(datagram.size(), layout_.header_bytes()));
    const ConstBytes payload = datagram.subspan(header.size());
    const std::optional<Landing> landing = receiver.on_packet(header, payload.size(), now);
    if (!landing) return;
    std::byte* to = setup_.slots.at(landing->slot) + landing->offset;
    if (stage_) {
      stage_->add(mover_, to, payload);
    } else {
      copy_bytes(payload, to);
    }
  }

  LinkSetup setup_;
  Layout layout_;
  std::unique_ptr<Stage> stage_;
  engine::Mover mover_;
  engine::Poller poller_;
  engine::Fd group_;
  engine::Fd unicast_;
  std::unique_ptr<engine::TcpConnection> connection_;
  engine::DatagramReader reader_;
  std::uint32_t capacity_;  // The socket's buffer is this transport's ring.
  bool connected_ = false;
  bool watching_ = false;
};

}  // namespace

std::unique_ptr<ReceiveLink> open_receive_link(const LinkSetup& setup, const Endpoint& publisher) {
  return std::make_unique<UdpReceiveLink>(setup, publisher);
}

}  // namespace framecast::mcast::udp
