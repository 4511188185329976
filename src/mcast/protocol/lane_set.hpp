#pragma once

#include "mcast/protocol/peer.hpp"
#include "mcast/protocol/sender_port.hpp"

namespace framecast::mcast {

/// A sender's lanes, and the subscribers on each. It decides which frames enter a lane, and when a lane gives
/// their slots back. Subscribers share the multicast lane, except that workers, and all on a reliable link,
/// have a lane each.
class LaneSet final : public Carrier, Immovable {
 public:
  /// `config` outlives it.
  LaneSet(const SenderConfig& config, Dispatcher& dispatcher, SenderPort& port);

  /// Takes new frames and gives back slots. Returns whether to call again at once.
  bool exchange(std::uint64_t finished_batches, Time now);
  /// Whether no lane, batch or subscriber needs any frame.
  [[nodiscard]] bool drained() const;
  /// Whether a subscriber has come since the last call.
  bool take_newcomers() { return std::exchange(newcomers_, false); }

  Lane& shared() { return shared_; }
  std::map<PeerId, Peer>& peers() { return peers_; }
  [[nodiscard]] const std::map<PeerId, Peer>& peers() const { return peers_; }

 private:
  void greet(PeerId id, const Hello& hello) override;
  [[nodiscard]] bool own_cursor(Delivery delivery) const override;
  void admit(PeerId id, Reader& reader, Start& start, Time now) override;
  [[nodiscard]] Standing standing(PeerId id) const override;
  void dismiss(PeerId id) override;
  void forget(PeerId id) override;
  [[nodiscard]] std::uint64_t lossy_depth(const Interest& interest) const;
  bool afford(SlotId slot);
  [[nodiscard]] bool link_is_idle(const Peer& peer, Time now) const;
  void feed_own(Peer& peer, Time now);
  bool revoke_contested(Time now);
  void tend_own(std::uint64_t finished_batches, Time now);
  void tend_shared(Time now);
  void choose_cursor(Cursor::Kind kind, std::uint64_t first, Time now);

  const SenderConfig& config_;
  Dispatcher& dispatcher_;
  SenderPort& port_;
  Lane shared_;
  std::unique_ptr<Cursor> shared_cursor_;  // While the shared lane has a subscriber.
  std::map<PeerId, Peer> peers_;
  std::vector<std::unique_ptr<Lane>> draining_;  // Of subscribers that have gone.
  std::vector<std::uint64_t> afforded_at_;       // By slot: the round in which a lossy lane last had it.
  std::vector<int> borrowers_;  // By slot: the lossy lanes that have it. Zeros between calls.
  std::uint64_t round_ = 0;
  std::uint32_t afforded_ = 0;
  PeerId last_fed_ = kEveryone;
  bool newcomers_ = false;
};

}  // namespace framecast::mcast
