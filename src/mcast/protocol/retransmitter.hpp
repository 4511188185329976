#pragma once

#include "mcast/protocol/hold_timer.hpp"
#include "mcast/protocol/repair_log.hpp"
#include "mcast/protocol/seat.hpp"
#include "mcast/protocol/sender_port.hpp"

namespace framecast::mcast {

/// Answers subscribers' reports of gaps: by multicast where several have asked, and otherwise with a packet
/// or a grant to READ for that subscriber alone.
class Retransmitter : Immovable {
 public:
  /// All of these outlive it.
  Retransmitter(const SenderConfig& config, SenderPort& port, Roster& roster, SenderCounters& counters,
                HoldTimer& held)
      : config_(config),
        port_(port),
        roster_(roster),
        counters_(counters),
        held_(held),
        log_(config.layout, config.reliable ? kLoggedOnReliable : kLoggedFragments) {}

  void queue_repairs(Seat& seat, const Gaps& gaps, Time now);
  /// Adds as many of the subscriber's repairs as may go now. Those by multicast spend the `group`'s credit.
  void add_repairs(PacketBatch& batch, Seat& seat, Flow& group, Time now);

 private:
  static constexpr std::size_t kLoggedFragments = 8192;
  static constexpr std::size_t kLoggedOnReliable = 512;

  static RepairLog::Request request_of(const Seat& seat, const Repair& repair, std::uint32_t offset);
  std::uint32_t answer(PacketBatch& batch, Seat& seat, const Repair& repair, Flow& group, Time now);
  std::uint32_t grant(Seat& seat, const Repair& repair, std::uint32_t stamp, Time now);

  const SenderConfig& config_;
  SenderPort& port_;
  Roster& roster_;
  SenderCounters& counters_;
  HoldTimer& held_;
  RepairLog log_;
};

}  // namespace framecast::mcast
