#pragma once

#include "mcast/protocol/hold_timer.hpp"
#include "mcast/protocol/peer.hpp"
#include "mcast/protocol/repair_log.hpp"
#include "mcast/protocol/sender_port.hpp"

namespace framecast::mcast {

/// Answers subscribers' reports of gaps: by multicast where several have asked, and otherwise with a packet
/// or a grant to READ for that subscriber alone.
class Retransmitter : Immovable {
 public:
  /// All of these outlive it.
  Retransmitter(const SenderConfig& config, SenderPort& port, Membership& membership,
                SenderCounters& counters, HoldTimer& held)
      : config_(config),
        port_(port),
        membership_(membership),
        counters_(counters),
        held_(held),
        log_(config.layout, config.reliable ? kLoggedOnReliable : kLoggedFragments) {}

  void queue_repairs(Peer& peer, const Nak& nak, Time now);
  /// Adds as many of the subscriber's repairs as may go now. Those by multicast spend the `group`'s credit.
  void add_repairs(PacketBatch& batch, Peer& peer, Flow& group, Time now);

 private:
  static constexpr std::size_t kLoggedFragments = 8192;
  static constexpr std::size_t kLoggedOnReliable = 512;

  static RepairLog::Request request_of(const Peer& peer, const Repair& repair, std::uint32_t offset);
  std::uint32_t answer(PacketBatch& batch, Peer& peer, const Repair& repair, Flow& group, Time now);
  std::uint32_t grant(Peer& peer, const Repair& repair, std::uint32_t stamp, Time now);

  const SenderConfig& config_;
  SenderPort& port_;
  Membership& membership_;
  SenderCounters& counters_;
  HoldTimer& held_;
  RepairLog log_;
};

}  // namespace framecast::mcast
