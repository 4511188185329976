#pragma once

// How a link's packets and datagrams are sealed: see "Seals" in docs/wire.md. Their prefix stays in the
// clear.

#include "engine/crypto/association.hpp"
#include "mcast/wire.hpp"

namespace framecast::mcast {

/// A sealed packet's header is longer by this, and ends in its seal.
inline constexpr std::uint32_t kSealExtensionBytes = 32;

/// For a reliable connection, at each of its ends. `keys` may be null.
engine::Association::Terms publishers_terms(std::shared_ptr<engine::Keyring> keys);
engine::Association::Terms subscribers_terms(std::shared_ptr<engine::Keyring> keys);

/// What one end sends to the other alone, beside their connection, and gets from it.
class PeerSeal : Immovable {
 public:
  explicit PeerSeal(const engine::Association& association);

  /// The header in place, and the payload to `to`.
  void seal(Bytes header, ConstBytes payload, std::byte* to);
  /// Feedback or a segment. The result is valid until the next call.
  ConstBytes seal(ConstBytes datagram);

  engine::Unsealed unseal(Bytes header, Bytes payload);
  /// In place. Nothing unless it is good.
  std::optional<ConstBytes> unseal(Bytes datagram);

 private:
  engine::Sealer out_;
  engine::Unsealer in_;
  std::array<std::byte, kMaxMessageBytes + 64> datagram_{};
};

/// Seals each of a link's multicast packets, once for all subscribers.
class GroupSealer : Immovable {
 public:
  explicit GroupSealer(std::shared_ptr<engine::Keyring> keys);

  /// For a new connection. Its opening tells the subscriber how to unseal the packets from now on.
  [[nodiscard]] engine::Association::Terms terms() const;
  void seal(Bytes header, ConstBytes payload, std::byte* to);

 private:
  std::shared_ptr<engine::Keyring> keys_;
  std::string salt_;
  engine::Sealer sealer_;
};

/// A subscriber's end of both.
class PacketUnsealer : Immovable {
 public:
  /// Null until the association, which may be null, is proven.
  static std::unique_ptr<PacketUnsealer> of(const engine::Association* association);
  PacketUnsealer(const engine::Association& association, std::string_view salt, std::uint64_t first_counter);

  /// In place.
  engine::Unsealed unseal(Bytes header, Bytes payload);
  PeerSeal& peer() { return peer_; }

 private:
  PeerSeal peer_;
  engine::Unsealer group_;
};

}  // namespace framecast::mcast
