#pragma once

// A tree's heartbeats go to each subscriber directly. They show that it lives, whatever its parent does.

#include "mcast/protocol/peer.hpp"

namespace framecast::mcast {

/// For a subscriber in a tree.
inline Time heartbeat_due(const Peer& peer) {
  constexpr Duration kWhileBehind = std::chrono::milliseconds(100);
  const Branch& branch = *peer.branch;
  if (branch.absent) return branch.heartbeat_at + kIdleHeartbeat;
  if (branch.next_packet != peer.lane->next_packet()) return branch.heartbeat_at + kWhileBehind;
  if (peer.awaited() || peer.unreleased) return branch.heartbeat_at + branch.heartbeat_pause;
  const bool idle_stripe = peer.lane->follows() && peer.lane->next().lane_sequence == peer.lane->head();
  return idle_stripe ? kNever : branch.heartbeat_at + kIdleHeartbeat;
}

inline void note_heartbeat(Branch& branch, Time now) {
  branch.asked_at = std::min(branch.asked_at, now);
  branch.heartbeat_at = now;
  branch.heartbeat_pause = Lane::next_heartbeat_interval(branch.heartbeat_pause);
}

/// Call it for each Status, with whether that has anything new.
inline void note_status(Peer& peer, const Status& status, bool progress, Time now) {
  Branch& branch = *peer.branch;
  branch.next_packet = status.packet_limit - peer.ring_entries;
  branch.heard_at = now;
  branch.asked_at = kNever;
  if (!progress) return;
  branch.heartbeat_at = now;
  branch.heartbeat_pause = Lane::kFirstHeartbeat;
}

}  // namespace framecast::mcast
