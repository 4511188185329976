#pragma once

#include <deque>

#include "engine/checksum.hpp"
#include "mcast/protocol/packet_batch.hpp"
#include "mcast/sealing.hpp"

namespace framecast::mcast::udp {

/// A publisher's seals on one link: the group's, and each subscriber's.
class LinkSeals : Immovable {
 public:
  LinkSeals(std::shared_ptr<engine::Keyring> keys, std::size_t packet_bytes)
      : group_(std::move(keys)), room_bytes_(engine::kCachedBytes + packet_bytes) {}

  [[nodiscard]] engine::Association::Terms terms() const { return group_.terms(); }

  void add(PeerId peer, const engine::Association& association) {
    peers_[peer] = std::make_shared<PeerSeal>(association);
    payloads_.resize(room_bytes_);
  }
  /// The last few stay, or a subscriber's last feedback would count as forged.
  void retire(PeerId peer) {
    retired_.push_back(peer);
    if (retired_.size() <= kKept) return;
    peers_.erase(retired_.front());
    retired_.pop_front();
  }
  /// Null for a stranger.
  [[nodiscard]] std::shared_ptr<PeerSeal> of(PeerId peer) const {
    const auto found = peers_.find(peer);
    return found != peers_.end() ? found->second : nullptr;
  }

  /// Seals the header in place, and gives the sealed payload. That lies at `offset` in room of its own, which
  /// has a packet more than `kCachedBytes`.
  ConstBytes seal(PeerId to, Bytes header, ConstBytes payload, std::size_t offset) {
    std::byte* place = &payloads_[offset];
    to == kEveryone ? group_.seal(header, payload, place) : peers_.at(to)->seal(header, payload, place);
    return {place, payload.size()};
  }

 private:
  static constexpr std::size_t kKept = 64;

  GroupSealer group_;
  std::map<PeerId, std::shared_ptr<PeerSeal>> peers_;
  std::deque<PeerId> retired_;
  std::size_t room_bytes_;
  std::vector<std::byte> payloads_;  // From the first subscriber on.
};

}  // namespace framecast::mcast::udp
