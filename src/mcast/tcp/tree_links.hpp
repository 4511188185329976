#pragma once

// The connections between a tree's subscribers. Each end is in its subscriber's poller.

#include <map>

#include "mcast/tcp/tcp.hpp"
#include "mcast/tree/packet_ring.hpp"

namespace framecast::mcast::tcp {

/// Writes the ring's packets from `cursor` on, until the connection takes no more.
void pour(const PacketRing& ring, std::uint32_t& cursor, engine::FramedConnection& to);

/// A subscriber's connection to its parent.
class Uplink : Immovable {
 public:
  /// Throws if it cannot call.
  Uplink(const LinkSetup& setup, engine::Poller& poller, std::uint64_t tag, const Parent& parent,
         Identity identity, std::uint32_t next_packet);

  engine::FramedConnection& connection() { return connection_; }
  /// As `FramedConnection::receive`, but for the parent's answer.
  std::optional<ConstBytes> receive();
  /// As in `TreeReport`.
  [[nodiscard]] std::uint32_t attached() const { return accepted_ ? assignment_ : 0; }

 private:
  engine::FramedConnection connection_;
  std::uint32_t assignment_;
  bool accepted_ = false;
};

/// Passes packets on to the children that show its pass. It keeps copies, so frames that the program holds do
/// not matter to it.
class Forwarder : Immovable {
 public:
  /// It takes the poller's tags from `first_tag` on. Throws if it cannot listen, or if the process cannot
  /// spare the ports, descriptors or memory.
  Forwarder(const LinkSetup& setup, const Layout& layout, engine::Poller& poller, std::uint64_t first_tag,
            Identity identity);
  ~Forwarder() { poller_.remove(listener_->fd()); }

  [[nodiscard]] TreeReport offer() const { return {listener_->address().port, pass_}; }
  void on_ready(std::uint64_t tag);
  /// Any intact packet that has come, from whoever.
  void keep(ConstBytes packet) { ring_.push(packet); }
  void flush();
  /// Whether its children's sockets have all that it has.
  [[nodiscard]] bool drained() const;

 private:
  struct Child {
    Child(const engine::FramedConnection::Setup& setup, std::unique_ptr<engine::ByteStream> stream)
        : connection(setup, std::move(stream)) {}

    engine::FramedConnection connection;
    std::optional<std::uint32_t> cursor;  ///< Once it has shown the pass.
  };

  void accept();
  bool admit(Child& child, ConstBytes bytes);
  void make_way(bool among_admitted);

  const LinkSetup& setup_;
  engine::Poller& poller_;
  Identity identity_;
  std::uint64_t pass_;
  std::shared_ptr<void> licence_;
  std::unique_ptr<engine::StreamListener> listener_;
  PacketRing ring_;
  std::uint64_t listener_tag_;
  std::uint64_t last_tag_ = listener_tag_;
  std::map<std::uint64_t, Child> children_;  // By tag.
};

}  // namespace framecast::mcast::tcp
