#pragma once

#include "mcast/tree/shape.hpp"

namespace framecast::mcast {

/// A ban that lasts twice as long each time.
class Ban {
 public:
  void impose(Time now) {
    if (holds(now)) return;
    length_ = std::clamp<Duration>(2 * length_, std::chrono::seconds(5), std::chrono::minutes(5));
    until_ = now + length_;
  }
  [[nodiscard]] bool holds(Time now) const { return now < until_; }

 private:
  Time until_ = Time::min();
  Duration length_{};
};

/// What a publisher keeps for a subscriber in a tree.
struct Branch {
  // What it has said.
  std::optional<TreeReport> report{};
  std::uint32_t next_packet = 0;

  Time greeted_at = kNever;
  bool held = true;  ///< It is not admitted while another, which was alone, moves to the tree.

  // Its signs of life.
  Time heard_at{};
  Time asked_at = kNever;  ///< By the first heartbeat that it has not answered.
  Time heartbeat_at{};     ///< Or when it last made progress.
  Duration heartbeat_pause{};
  bool absent = false;      ///< It does not answer. It has no place, and the lane does not wait for it.
  Time leaves_by = kNever;  ///< If it has been asked to leave the tree. The lane does not wait for it either.

  // Its place, which `Tree` keeps.
  TreeNode node{};
  bool placed = false;
  bool demoted = false;
  std::uint32_t assignment = 0;
  bool told = false;
  Time unattached_since = kNever;
  bool fed = false;             ///< By the publisher.
  std::uint64_t forwarder = 0;  ///< The member id of the parent that feeds it, if one does.
  unsigned failed_parents = 0;  ///< In a row.
  Ban on_children{};
  Ban on_parents{};

  // `Bottlenecks` keeps these, of the way from its parent to it.
  std::uint32_t next_at_look = 0;
  std::uint32_t parents_next_at_look = 0;
  bool queued = false;  ///< Packets have waited there ever since that look.

  // And `outrun_holders` these.
  bool outrun = false;  ///< The lane does not wait for its slots, and it fetches the frames that pass it.
  std::uint64_t room_limit = 0;
  Time room_at{};  ///< When that last moved.

  Position asked_below{};  ///< The end of its furthest request for repair.

  [[nodiscard]] bool counts() const { return !absent && leaves_by == kNever; }
};

}  // namespace framecast::mcast
