#include "engine/net/socket.hpp"
#include "engine/net/tcp.hpp"
#include "engine/net/udp.hpp"
#include "engine/poller.hpp"
#include "mcast/udp/udp.hpp"

namespace framecast::mcast::udp {
namespace {

// Loopback allows more, but offload already gives it 64 KiB a send, and repair is by the packet.
constexpr std::size_t kLargestMtu = 9000;
constexpr std::size_t kBatchBytes = 2U << 20U;
constexpr std::size_t kMostBatchPackets = 512;
constexpr std::size_t kStagedBatches = 4;
constexpr std::size_t kStagedBatchBytes = 1U << 20U;  // Smaller, as its copy delays its first packet.

// Tags below these are subscribers' ids.
constexpr std::uint64_t kListenerTag = std::uint64_t{1} << 32U;
constexpr std::uint64_t kSocketTag = kListenerTag + 1;

Layout layout_for(const LinkSetup& setup, std::size_t mtu) {
  const std::size_t usable = std::min({mtu, setup.interface.mtu, kLargestMtu});
  return Layout::fit(setup.frame_bytes, setup.control_bytes,
                     usable - std::min(usable, engine::kUdpOverheadBytes));
}

SendQueue::Shape shape_for(const LinkSetup& setup, const Layout& layout) {
  const bool staged = !setup.device->cpu_accessible();
  return {std::min((staged ? kStagedBatchBytes : kBatchBytes) / layout.packet_bytes(), kMostBatchPackets),
          staged ? kStagedBatches : 1, staged};
}

class UdpSendLink final : public SendLink {
 public:
  UdpSendLink(const LinkSetup& setup, std::size_t mtu)
      : setup_(setup),
        layout_(layout_for(setup, mtu)),
        queue_(*setup.device, layout_, shape_for(setup, layout_)),
        feedback_(engine::open_unicast_socket(setup.interface)),
        listener_(setup.interface.address),
        writer_(setup.interface, setup.group, kMostBatchPackets) {
    poller_.add(feedback_.get(), kSocketTag);
    poller_.add(writer_.fd(), kSocketTag);
    poller_.add(listener_.fd(), kListenerTag);
  }

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  [[nodiscard]] Path path() const override { return describe(setup_, layout_, 0); }
  [[nodiscard]] Endpoint endpoint() const override { return {listener_.address(), layout_.packet_bytes()}; }
  SendQueue& queue() override { return queue_; }

  void configure(SenderConfig& config) const override {
    config.layout = layout_;
    config.feedback_port = engine::local_address(feedback_).port;
  }

  bool tell(PeerId peer, ConstBytes message) override {
    subscribers_.at(peer).connection.send(message);
    return true;
  }

  void route(PeerId peer, std::uint32_t repair_port) override {
    Subscriber& subscriber = subscribers_.at(peer);
    subscriber.repairs = {subscriber.connection.remote().ip, static_cast<std::uint16_t>(repair_port)};
  }

  void close(PeerId peer) override { closing_.push_back(peer); }

  bool poll(Sender& sender, Time now) override {
    for (const std::uint64_t tag : poller_.ready()) {
      if (tag == kSocketTag) {
        read_feedback(sender);
      } else if (tag == kListenerTag) {
        accept(sender, now);
      } else {
        read_messages(sender, static_cast<PeerId>(tag));
      }
    }
    return false;  // Whatever is left keeps the poller readable.
  }

  Time flush(Sender& sender, Time now) override {
    const bool closed_any = !closing_.empty();
    for (const PeerId peer : closing_) forget(sender, peer);
    closing_.clear();
    return transmit() || closed_any ? now : kNever;
  }

 private:
  struct Subscriber {
    engine::TcpConnection connection;
    engine::Address repairs;
  };

  static constexpr int kReadsPerTurn = 32;

  void read_feedback(Sender& sender) {
    for (int read = 0; read < kReadsPerTurn; ++read) {
      for (const ConstBytes datagram : reader_.read(feedback_)) sender.on_datagram(datagram);
      if (reader_.drained()) return;
    }
  }

  void accept(Sender& sender, Time now) {
    std::optional<engine::TcpConnection> connection = listener_.accept(kMostMessageBytes);
    if (!connection) return;
    poller_.add(connection->fd(), ++last_peer_);
    subscribers_.emplace(last_peer_, Subscriber{std::move(*connection), {}});
    sender.on_connect(last_peer_, now);
  }

  void read_messages(Sender& sender, PeerId peer) {
    engine::TcpConnection& connection = subscribers_.at(peer).connection;
    for (int read = 0; read < kReadsPerTurn; ++read) {
      const std::optional<ConstBytes> message = connection.receive();
      if (!message) break;
      sender.on_message(peer, *message);
    }
    if (!connection.fault().empty()) forget(sender, peer);
  }

  void forget(Sender& sender, PeerId peer) {
    const auto found = subscribers_.find(peer);
    if (found == subscribers_.end()) return;
    sender.on_close(peer, found->second.connection.fault());
    poller_.remove(found->second.connection.fd());
    subscribers_.erase(found);
  }

  void load(PacketBatch& batch) {
    std::size_t index = 0;
    for (const PacketBatch::Packet& packet : batch.packets()) {
      const ConstBytes header = batch.header(index++);
      if (packet.to == kEveryone) {
        writer_.add(setup_.group, header, {packet.payload, packet.bytes});
      } else if (const auto found = subscribers_.find(packet.to); found != subscribers_.end()) {
        writer_.add(found->second.repairs, header, {packet.payload, packet.bytes});
      }
    }
  }

  // One batch a turn, so that feedback is read and the next copy started between them.
  bool transmit() {
    if (!blocked_) {
      PacketBatch* batch = queue_.take();
      if (batch == nullptr) return false;
      load(*batch);
    }
    const bool written = writer_.write();
    if (blocked_ == written) poller_.await_room(writer_.fd(), kSocketTag, !written);
    blocked_ = !written;
    if (written) queue_.finish();
    return written;
  }

  LinkSetup setup_;
  Layout layout_;
  SendQueue queue_;
  engine::Poller poller_;
  engine::Fd feedback_;
  engine::TcpListener listener_;
  engine::DatagramReader reader_;
  engine::DatagramWriter writer_;
  std::map<PeerId, Subscriber> subscribers_;
  std::vector<PeerId> closing_;
  PeerId last_peer_ = kEveryone;
  bool blocked_ = false;
};

}  // namespace

std::unique_ptr<SendLink> open_send_link(const LinkSetup& setup, std::size_t mtu) {
  return std::make_unique<UdpSendLink>(setup, mtu);
}

}  // namespace framecast::mcast::udp
