#pragma once

#include "mcast/protocol/peer.hpp"
#include "mcast/protocol/sender_port.hpp"

namespace framecast::mcast {

/// A sender's lanes, and the subscribers on each. They share the multicast lane, except that workers, and
/// those on a reliable link that are not in its tree, have a lane each. A `LaneSet` fills them from the
/// dispatcher, and `StripeLanes` from another sender's.
class Lanes : public Carrier, Immovable {
 public:
  /// Takes new frames and lets go of old ones. Returns whether to call again at once.
  virtual bool exchange(std::uint64_t finished_batches, Time now) = 0;
  /// Call it after packets have been added.
  virtual void on_sent() {}
  /// Whether no lane, batch or subscriber needs any frame.
  [[nodiscard]] bool drained() const;
  /// Whether a subscriber has come since the last call.
  bool take_newcomers() { return std::exchange(newcomers_, false); }

  Lane& shared() { return shared_; }
  [[nodiscard]] const Lane& shared() const { return shared_; }
  std::map<PeerId, Peer>& peers() { return peers_; }
  [[nodiscard]] const std::map<PeerId, Peer>& peers() const { return peers_; }

 protected:
  /// `config` outlives it.
  Lanes(const SenderConfig& config, SenderPort& port);

  [[nodiscard]] const SenderConfig& config() const { return config_; }
  [[nodiscard]] SenderPort& port() const { return port_; }
  /// The own lanes of subscribers that have gone.
  std::vector<std::unique_ptr<Lane>>& draining() { return draining_; }

  /// How many frames a lossy subscriber's own lane may have unacknowledged.
  [[nodiscard]] virtual std::uint64_t lossy_depth(const Interest& interest) const;
  Peer& add_peer(PeerId id, const Hello& hello, bool own_lane);
  /// Lets it have the frames from `start.lane_sequence` on, and fills in the packet number.
  void start_peer(Peer& peer, Reader& reader, Start& start) const;
  [[nodiscard]] bool in_tree(PeerId id) const override { return peers_.at(id).branch != nullptr; }
  void dismiss(PeerId id) override;
  void forget(PeerId id) override;

 private:
  const SenderConfig& config_;
  SenderPort& port_;
  Lane shared_;
  std::map<PeerId, Peer> peers_;
  std::vector<std::unique_ptr<Lane>> draining_;
  bool newcomers_ = false;
};

}  // namespace framecast::mcast
