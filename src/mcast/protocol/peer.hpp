#pragma once

#include "mcast/delivery/dispatcher.hpp"
#include "mcast/protocol/lane.hpp"
#include "mcast/protocol/pace.hpp"
#include "mcast/protocol/repair_budget.hpp"
#include "mcast/protocol/stripe_hub.hpp"
#include "mcast/tree/branch.hpp"

namespace framecast::mcast {

/// A range that a subscriber has asked for, and has yet to be sent.
struct Repair {
  Gap range;
  std::uint32_t stamp;
  std::uint32_t next_packet;
  Time came;
};

/// What a sender keeps for one subscriber.
struct Peer {
  PeerId id;
  std::unique_ptr<Lane> own;
  Lane* lane;
  Interest interest;
  std::uint32_t ring_entries;
  bool reads;
  Reader* reader = nullptr;                      ///< While it is receiving.
  Status status{.received_below = kNoSequence};  ///< A lossless peer pins what it lacks until it is gone.
  bool connected = true;
  /// It is fetching the history, and the lane does not wait for its slots. It fetches what passes meanwhile
  /// too.
  bool catching_up = false;
  std::uint64_t history_below =
      0;                    ///< It was not there, or had no slot, when the frames below this were sent.
  bool unreleased = false;  ///< It is required, and has yet to release some frame.
  std::uint64_t progress = 0;
  engine::Fifo<Repair> repairs{1024};
  Duration round_trip{};
  Pace pace{};         ///< For all that it is sent.
  Pace repair_pace{};  ///< Its own repairs take no credit, so this keeps them to its window.
  RepairBudget budget{};
  std::vector<Time>
      fed_at{};  ///< By lane sequence number, in a ring, if it takes the latest over a reliable link.
  std::shared_ptr<StripedPeer> striped{};  ///< At a lead, and at its stripes.
  bool told_ports = false;                 ///< By a lead.
  std::unique_ptr<Branch> branch{};        ///< If it is in a tree.
  bool likes_tree = false;  ///< It is in the tree, or has a lane of its own only because it came alone.
  bool invited = false;     ///< To move to the tree.

  /// Whether the lane goes on without its slots.
  [[nodiscard]] bool passed() const {
    return catching_up || (branch && (branch->outrun || !branch->counts()));
  }
  [[nodiscard]] bool lossy() const { return is_lossy(interest.delivery); }
  [[nodiscard]] bool guest() const { return interest.role == Role::guest; }
  void note_sent(const Lane::Added& added, Time now) {
    pace.spend(added.packets, now);
    budget.earn(added.fragments);
    if (!passed()) return;
    budget.owe(added.fragments);
    history_below = lane->next().lane_sequence;
  }
  /// Whether its next repair goes after all new packets.
  [[nodiscard]] bool repairs_yield() const {
    return budget.spent() || repairs[0].range.lane_sequence < history_below;
  }

  [[nodiscard]] Lane::Credit credit() const {
    if (own && lossy()) return {status.frame_limit, INT32_MAX};  // Its lane takes only what can go at once.
    return {passed() ? kNoSequence : status.room_limit(), distance(lane->next_packet(), status.packet_limit)};
  }

  /// Whether its lane is waiting for an acknowledgement or for credit from it.
  [[nodiscard]] bool awaited() const {
    const std::uint64_t next = lane->next().lane_sequence;
    if (status.received_below < next) return true;
    if (lane->follows() && status.frame_limit < lane->head()) return true;  // It has been sent their headers.
    // A lossy subscriber's lane may be waiting for its credit before it takes a frame.
    if (next == lane->head()) return lossy() && !lane->follows() && status.room_limit() <= next;
    return status.room_limit() <= next || credit().packets <= 0;
  }
};

/// What a lane's subscribers, taken together, allow just now.
struct Flow {
  Lane::Credit credit{};
  std::size_t members = 0;
  bool waiting = false;
};

}  // namespace framecast::mcast
