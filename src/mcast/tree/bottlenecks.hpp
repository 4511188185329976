#pragma once

#include "mcast/protocol/peer.hpp"

namespace framecast::mcast {

/// Finds the subscriber that slows a tree down. Packets queue before the slowest link, but either of its ends
/// may be the cause. So the child is moved first, to see whether the queue follows it or stays with the
/// parent. A saturated tree always has a queue somewhere, and the rate that no move improves is left alone.
class Bottlenecks {
 public:
  /// The way to a subscriber from its parent, which is null while the publisher feeds it.
  struct Edge {
    Peer* parent;
    Peer* child;
  };

  struct Finding {
    enum class Kind : std::uint8_t {
      suspect,  ///< It should move to the bottom.
      slow,     ///< It is slow wherever it is.
      unfit,    ///< It forwards slowly or not at all, and has children even at the bottom.
    };

    Kind kind;
    Peer* peer;
  };

  /// Call it every few milliseconds while packets are on their way. `edges` has parents before children.
  std::optional<Finding> look(std::span<const Edge> edges, std::uint32_t lanes_next, Time now);
  /// What it has seen since its last finding says nothing of the tree as it is now.
  void start_afresh() { looked_at_ = kNever; }

 private:
  std::optional<Finding> judge(const Edge& edge, std::int32_t packets, Time now);

  Time looked_at_ = kNever;
  std::uint32_t lanes_next_ = 0;  // At that look.
  std::int32_t usual_ = 0;        // Packets from one look to the next, that no move has improved.
  Time usual_until_{};
  unsigned moves_ = 0;  // In a row. The last was for the edge between these two.
  PeerId last_parent_ = kEveryone;
  PeerId last_child_ = kEveryone;
  bool moved_parent_ = false;
};

}  // namespace framecast::mcast
