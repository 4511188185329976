#pragma once

// Stands in for the sockets of a tree, around the real rings.

#include "mcast/tree/packet_ring.hpp"
#include "sim/world.hpp"

namespace framecast::test::sim {

class End;
class Reader;

/// A host's link to the switch, which sends one packet at a time.
struct Egress {
  Duration send_time;
  Time free_at{};
};

/// A connection that carries a ring's packets to one subscriber. Its socket holds only a few.
class Outlet : public std::enable_shared_from_this<Outlet> {
 public:
  /// `parent` is null at the publisher. `owner` is the process that writes, which is woken when there is
  /// room.
  Outlet(Host& owner, Egress& egress, Reader* parent, End& to, Stream& stream, std::uint32_t next_packet)
      : owner_(owner), egress_(egress), parent_(parent), to_(to), stream_(stream), cursor_(next_packet) {}

  void pour(const mcast::PacketRing& ring);

  bool open = true;  ///< At the child's end.

 private:
  void send(ConstBytes bytes);

  Host& owner_;
  Egress& egress_;
  Reader* parent_;
  End& to_;
  Stream& stream_;
  std::uint32_t cursor_;
  unsigned unsent_ = 0;
};

/// One link's connections to its parent and its children.
class TreeEnd : Immovable {
 public:
  explicit TreeEnd(End& owner) : end_(owner) {}

  void keep(ConstBytes packet);
  /// Call it after each poll of the link.
  void tend(mcast::Receiver& receiver);
  void close();

 private:
  struct Child {
    TreeEnd* end;
    std::shared_ptr<Outlet> outlet;
  };

  void follow(const mcast::Parent& parent, std::uint32_t next_packet);
  void accept(TreeEnd& child, const mcast::Parent& request, std::uint32_t next_packet);
  void on_answer(std::uint32_t assignment, const std::shared_ptr<Outlet>& outlet);

  End& end_;
  std::optional<mcast::PacketRing> ring_;  // If it forwards.
  mcast::TreeReport report_;
  std::vector<Child> children_;
  std::deque<Stream> streams_;  // From its parents.
  std::shared_ptr<Outlet> uplink_;
  std::uint32_t assignment_ = 0;
  bool started_ = false;
  bool closed_ = false;
};

}  // namespace framecast::test::sim
