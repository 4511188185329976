#pragma once

#include "engine/checksum.hpp"
#include "engine/net/socket.hpp"
#include "engine/net/udp.hpp"
#include "mcast/sockets/sockets.hpp"
#include "mcast/sockets/unpacker.hpp"

namespace framecast::mcast::udp {

/// What a subscriber's link does with datagrams, whether its sockets are its own or shared.
class ReceiveBase : public ReceiveLink {
 public:
  ReceiveBase(const LinkSetup& setup, const Endpoint& publisher)
      : setup_(setup),
        publisher_(publisher.address),
        layout_(layout_for(setup, publisher)),
        unpacker_(setup) {}

  [[nodiscard]] Path path() const override { return sockets::describe(setup_, layout_, 1); }
  [[nodiscard]] std::uint32_t free_entries() const override { return capacity_; }
  engine::CopyBatcher& batcher() override { return unpacker_.batcher(); }
  Placement& placement() override { return unpacker_.placement(); }

  void configure(ReceiverConfig& config) const override {
    config.layout = layout_;
    config.ring_entries = capacity_;
    config.nudged = true;
    config.repair_port = engine::local_address(unicast()).port;
  }

  bool feed_back(std::uint32_t port, ConstBytes message) override {
    const Bytes datagram = Bytes(feedback_).first(message.size() + engine::kChecksumBytes);
    copy_bytes(message, datagram.data());
    engine::write_checksum(datagram);
    return send_to(port, datagram);
  }

  void knock(std::uint32_t port) override { send_as_it_is(port, {}); }

 protected:
  [[nodiscard]] virtual const engine::Fd& unicast() const = 0;
  [[nodiscard]] const LinkSetup& setup() const { return setup_; }
  bool has_room() { return unpacker_.has_room(); }

  /// A socket's buffer is this transport's ring, and so many links have equal parts of it.
  void take_credit(const engine::Fd& socket, std::size_t links) {
    const std::size_t bytes = layout_.header_bytes() + layout_.largest_payload();
    capacity_ = static_cast<std::uint32_t>(
        std::max<std::size_t>(engine::datagram_capacity(socket, bytes) / links, 1));
  }

  /// Call it before the receiver is given each of this connection's messages.
  void take_seals(const engine::FramedConnection& connection) {
    if (!unsealer_) unsealer_ = PacketUnsealer::of(connection.association());
  }
  /// Nothing unless it is good.
  std::optional<ConstBytes> unseal(Bytes datagram) {
    return unsealer_ ? unsealer_->peer().unseal(datagram) : std::nullopt;
  }

  bool send_to(std::uint32_t port, ConstBytes datagram) {
    if (!setup_.keys) return send_as_it_is(port, datagram);
    return unsealer_ && send_as_it_is(port, unsealer_->peer().seal(datagram));
  }

  // Sealed packets that come before the welcome cannot be judged.
  void land(Bytes packet, Receiver& receiver, Time now) {
    const Bytes header = packet.first(std::min(packet.size(), layout_.header_bytes()));
    const Bytes payload = packet.subspan(header.size());
    if (setup_.keys) {
      if (!unsealer_ || !admit(unsealer_->unseal(header, payload), header, receiver)) return;
    } else if (!engine::has_good_checksum(header, payload)) {
      return receiver.on_damaged(packet);
    }
    unpacker_.land(packet, receiver, now);
  }

 private:
  static_assert(engine::DatagramReader::kMaxBytes <= Stager::kBurstBytes);

  static Layout layout_for(const LinkSetup& setup, const Endpoint& publisher) {
    const std::size_t needed = publisher.packet_bytes + engine::udp_overhead_bytes(publisher.address);
    if (needed > setup.interface.mtu) {
      engine::fail(
          ErrorCode::conflict,
          "the publisher's packets need an MTU of {0}, and {1} has {2}; raise it, or publish with an MTU "
          "of {2}",
          needed, setup.interface.name, setup.interface.mtu);
    }
    return setup.datagram_layout().fit(publisher.packet_bytes);
  }

  bool send_as_it_is(std::uint32_t port, ConstBytes datagram) {
    return engine::send_datagram(unicast(), publisher_.with_port(static_cast<std::uint16_t>(port)), datagram);
  }

  LinkSetup setup_;
  std::unique_ptr<PacketUnsealer> unsealer_;
  engine::Address publisher_;
  Layout layout_;
  sockets::Unpacker unpacker_;
  std::array<std::byte, kMaxMessageBytes + engine::kChecksumBytes> feedback_{};
  std::uint32_t capacity_ = 0;
};

}  // namespace framecast::mcast::udp
