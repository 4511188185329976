#include "engine/checksum.hpp"
#include "engine/loop.hpp"
#include "engine/net/socket.hpp"
#include "engine/net/tcp.hpp"
#include "engine/net/udp.hpp"
#include "mcast/sockets/sockets.hpp"
#include "mcast/sockets/unpacker.hpp"
#include "mcast/udp/udp.hpp"

namespace framecast::mcast::udp {
namespace {

constexpr int kReadsPerPoll = 2;
constexpr unsigned kPollsPerSurvey = 8;
static_assert(engine::DatagramReader::kMaxBytes <= Stager::kBurstBytes);

enum Tag : std::uint8_t { kGroupTag, kUnicastTag, kConnectionTag };

Layout layout_for(const LinkSetup& setup, const Endpoint& publisher) {
  const std::size_t needed = publisher.packet_bytes + engine::udp_overhead_bytes(publisher.address);
  if (needed > setup.interface.mtu) {
    engine::fail(
        ErrorCode::conflict,
        "the publisher's packets need an MTU of {0}, and {1} has {2}; raise it, or publish with an MTU "
        "of {2}",
        needed, setup.interface.name, setup.interface.mtu);
  }
  return setup.layout().fit(publisher.packet_bytes);
}

class UdpReceiveLink final : public ReceiveLink {
 public:
  UdpReceiveLink(const LinkSetup& setup, const Endpoint& publisher)
      : setup_(setup),
        layout_(layout_for(setup, publisher)),
        unpacker_(setup, layout_),
        group_(setup.own_lane ? engine::Fd() : engine::open_group_socket(setup.interface, setup.group)),
        unicast_(engine::open_unicast_socket(setup.interface)),
        connection_(std::make_unique<engine::FramedConnection>(
            sockets::for_messages(poller_, kConnectionTag),
            engine::connect_tcp(setup.interface, publisher.address))),
        capacity_(static_cast<std::uint32_t>(engine::datagram_capacity(
            unicast_, std::min(layout_.packet_bytes(), layout_.header_bytes() + layout_.frame_bytes)))) {
    watch_sockets(true);
  }

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  [[nodiscard]] Path path() const override { return sockets::describe(setup_, layout_, 1); }
  [[nodiscard]] std::uint32_t free_entries() const override { return capacity_; }
  engine::CopyBatcher& batcher() override { return unpacker_.batcher(); }
  [[nodiscard]] bool awaits_copies() const override { return !watching_; }
  PoolShare* share() override { return unpacker_.share(); }

  void configure(ReceiverConfig& config) const override {
    config.layout = layout_;
    config.ring_entries = capacity_;
    config.nudged = true;
    config.repair_port = engine::local_address(unicast_).port;
  }

  bool tell(ConstBytes message) override { return connection_->send(message); }

  bool feed_back(std::uint32_t port, ConstBytes message) override {
    const Bytes datagram = Bytes(feedback_).first(message.size() + engine::kChecksumBytes);
    copy_bytes(message, datagram.data());
    engine::write_checksum(datagram);
    return send_to(port, datagram);
  }

  void knock(std::uint32_t port) override { send_to(port, {}); }

  bool read(const Fetch& /*fetch*/) override { return false; }

  bool poll(Receiver& receiver, Time now) override {
    receiver.session().on_connect();
    watch_sockets(unpacker_.has_room());
    // A thread that polls would spend half its time asking which socket to read.
    if (engine::Loop::driving() && watching_ && group_ && ++polls_ % kPollsPerSurvey != 0)
      return read_packets(group_, receiver, now);
    bool more = false;
    for (const std::uint64_t tag : poller_.ready()) {
      if (tag == kConnectionTag) {
        read_messages(receiver, now);
      } else {
        more = read_packets(tag == kGroupTag ? group_ : unicast_, receiver, now) || more;
      }
    }
    // What a publisher sent before it went away is still worth having.
    if (!more && watching_ && !connection_->fault().empty()) sockets::report_hangup(*connection_, receiver);
    return more;
  }

  [[nodiscard]] bool flushed() const override { return connection_->backlog() == 0; }

  void close() override {
    watch_sockets(false);
    group_ = {};
    unicast_ = {};
    // To disconnect after the network has failed would tell the publisher that this end has died.
    if (!connection_->ending().cut_off) connection_.reset();
  }

 private:
  bool send_to(std::uint32_t port, ConstBytes datagram) {
    engine::NativeAddress to = connection_->remote().with_port(static_cast<std::uint16_t>(port)).native();
    return sendto(unicast_.get(), datagram.data(), datagram.size(), 0, to.get(), to.size) >= 0;
  }

  void land(ConstBytes packet, Receiver& receiver, Time now) {
    const ConstBytes header = packet.first(std::min(packet.size(), layout_.header_bytes()));
    if (!engine::has_good_checksum(header, packet.subspan(header.size()))) return receiver.on_damaged(packet);
    unpacker_.land(packet, receiver, now);
  }

  // While the GPU is too far behind, packets wait in the sockets, and must not keep waking the loop.
  void watch_sockets(bool wanted) {
    if (std::exchange(watching_, wanted) == wanted) return;
    if (wanted) {
      if (group_) poller_.add(group_.get(), kGroupTag);
      poller_.add(unicast_.get(), kUnicastTag);
    } else {
      if (group_) poller_.remove(group_.get());
      poller_.remove(unicast_.get());
    }
  }

  void read_messages(Receiver& receiver, Time now) {
    connection_->flush();
    while (const std::optional<ConstBytes> message = connection_->receive())
      receiver.on_message(*message, now);
  }

  bool read_packets(const engine::Fd& socket, Receiver& receiver, Time now) {
    for (int read = 0; read < kReadsPerPoll; ++read) {
      if (!unpacker_.has_room()) return true;
      for (const ConstBytes datagram : reader_.read(socket)) land(datagram, receiver, now);
      if (reader_.drained()) return false;
    }
    return true;
  }

  LinkSetup setup_;
  Layout layout_;
  sockets::Unpacker unpacker_;
  engine::Poller poller_;
  engine::Fd group_;
  engine::Fd unicast_;
  std::unique_ptr<engine::FramedConnection> connection_;
  engine::DatagramReader reader_;
  std::array<std::byte, kMaxMessageBytes + engine::kChecksumBytes> feedback_{};
  std::uint32_t capacity_;  // The socket's buffer is this transport's ring.
  unsigned polls_ = 0;
  bool watching_ = false;
};

}  // namespace

std::unique_ptr<ReceiveLink> open_receive_link(const LinkSetup& setup, const Endpoint& publisher) {
  return std::make_unique<UdpReceiveLink>(setup, publisher);
}

}  // namespace framecast::mcast::udp
