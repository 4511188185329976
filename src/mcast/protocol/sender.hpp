#pragma once

#include "mcast/protocol/lanes.hpp"
#include "mcast/protocol/retransmitter.hpp"
#include "mcast/tree/tree.hpp"

namespace framecast::mcast {

/// The publisher's side of the protocol, for one transport. It takes subscribers' feedback, and decides which
/// packets go next, within their credit. It does no I/O and reads no clock. Only `exchange` touches the
/// dispatcher.
class Sender final : Immovable {
 public:
  Sender(const SenderConfig& config, Dispatcher& dispatcher, SenderPort& port);

  [[nodiscard]] PeerId next_peer() const { return membership_.last_peer() + 1; }
  void on_connect(PeerId id, Time now) { membership_.on_connect(id, now); }
  void on_close(PeerId id, std::string_view why, Hangup hangup = Hangup::closed);
  /// Every connection has been cut off.
  void on_link_closed(std::string_view why);
  /// Takes the transport's part of `config`, whose layout is as before.
  void on_link_opened(const SenderConfig& config);
  /// From a subscriber's reliable connection.
  void on_message(PeerId id, ConstBytes bytes, Time now);
  /// Feedback that may have come from anywhere.
  void on_datagram(ConstBytes bytes, Time now);
  /// In place of `on_datagram`, if the checksum or the seal is wrong.
  void on_damaged() { ++counters_.rejected; }
  /// Whose second connection this first message opens, if it shows the ticket.
  std::optional<PeerId> on_attach(ConstBytes bytes);

  /// Takes new frames and gives back slots. Returns when to call again.
  Time exchange(std::uint64_t finished_batches, Time now);
  /// Grants READs, and adds the packets that are due: probes, repairs within the budget, new fragments, other
  /// repairs and history, and then heartbeats.
  void fill(PacketBatch& batch, Time now);
  /// When the last `fill` will have more to add, even if nothing else happens.
  [[nodiscard]] Time fill_due() const;

  /// Whether the stream has ended, and no subscriber or batch needs anything more.
  [[nodiscard]] bool done() const { return dispatcher_.ending() && membership_.done() && lanes_->drained(); }
  [[nodiscard]] bool idle() const { return lanes_->peers().empty(); }
  [[nodiscard]] const SenderCounters& counters() const { return counters_; }
  Membership& membership() { return membership_; }

 private:
  bool on_feedback(PeerId id, const Message& message, Time now);
  static bool on_status(Peer& peer, const Status& status);
  Flow flow_of(const Peer& peer, Time now);
  Flow group_flow(Time now);
  void add_probes(PacketBatch& batch, Time now);
  Lane::Added add_new(PacketBatch& batch, Lane& lane, const Flow& flow, Time now);
  void add_shared(PacketBatch& batch, Time now);
  void add_tree_heartbeats(PacketBatch& batch, Time now);

  SenderConfig config_;
  Dispatcher& dispatcher_;
  SenderCounters counters_;
  HoldTimer held_;
  const std::unique_ptr<Lanes> lanes_;
  Membership membership_;
  Retransmitter retransmitter_;
  Tree tree_;
  PeerId last_served_ = kEveryone;
  Time probe_due_{};
};

}  // namespace framecast::mcast
