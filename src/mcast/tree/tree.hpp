#pragma once

#include "mcast/protocol/lanes.hpp"
#include "mcast/tree/bottlenecks.hpp"

namespace framecast::mcast {

/// Where there is no multicast, subscribers pass the shared lane's packets on to each other. This tells each
/// its parent, and has the publisher feed whoever lacks one. Credit, repair and messages never go through the
/// tree, so no subscriber's frames depend on another's. It does no I/O and reads no clock.
class Tree : Immovable {
 public:
  /// All of these outlive it.
  Tree(Lanes& lanes, SenderPort& port, Membership& membership)
      : lanes_(lanes), port_(port), membership_(membership) {}

  void on_report(Peer& peer, const TreeReport& report, Time now);
  /// A connection has ended.
  void on_close() { review_at_ = {}; }
  /// Returns when to call again.
  Time review(Time now);

 private:
  Peer& peer_of(PeerId id) { return lanes_.peers().at(id); }
  bool call_roll(bool paused, Time now);
  void drop_from_order(const TreeNode& leaver);
  void demote(Peer& peer);
  void reshape(Time now);
  bool tend(Peer& peer, Time now);
  void feed(Peer& peer, bool directly);
  [[nodiscard]] bool any_own_lane() const;
  bool relieve(Time now);

  Lanes& lanes_;
  SenderPort& port_;
  Membership& membership_;
  std::vector<TreeNode> order_;  // Those that have a place. The earlier go higher.
  std::vector<Peer*> members_;   // The same, parents first. Some may have gone since the last roll call.
  std::vector<Bottlenecks::Edge> edges_;
  bool chain_ = true;
  Bottlenecks bottlenecks_;
  Time review_at_{};
  Time reviewed_at_{};
};

}  // namespace framecast::mcast
