#pragma once

#include "mcast/protocol/membership.hpp"
#include "mcast/protocol/stripe_hub.hpp"

namespace framecast::mcast {

/// What the publisher's side of the protocol asks of a transport. No call may call back into it.
class SenderPort : public MembershipPort {
 public:
  /// Says where packets addressed to `peer` go, and how many bytes of them may be on their way at once.
  virtual void route(PeerId peer, std::uint32_t repair_port, std::size_t bytes_in_flight) = 0;
  /// The next message to `peer` is its Welcome, and later ones go as segments. It has been given a route.
  virtual void use_segments(PeerId /*peer*/, std::uint16_t /*probe_port*/) {}
  /// As `ByteStream::clear_round_trip`, of the connection for this peer's packets.
  [[nodiscard]] virtual Duration clear_round_trip(PeerId /*peer*/) const { return {}; }
  /// The key for READs of this payload.
  [[nodiscard]] virtual std::uint32_t read_key(const std::byte* /*payload*/) const { return 0; }
  /// Makes it known, to a lossy peer that READs whole frames, that those below `lane_sequence` may now be
  /// overwritten.
  virtual void revoke(PeerId /*peer*/, std::uint64_t /*lane_sequence*/) {}

  // For a link with a tree. It keeps the newest packets for kEveryone, and sends them to those that it feeds.

  /// Feeds the peer from this packet number on, or no longer.
  virtual void feed(PeerId /*peer*/, std::optional<std::uint32_t> /*next_packet*/) {}
  [[nodiscard]] virtual HostAddress host_of(PeerId /*peer*/) const { return {}; }
  /// Whether packets for this peer wait for room in its connection. The link runs again when they have gone.
  [[nodiscard]] virtual bool congested(PeerId /*peer*/) const { return false; }
};

struct SenderConfig : MembershipConfig {
  bool readable = false;  ///< Subscribers can READ the window. On a reliable link, they READ every frame.
  bool reliable = false;  ///< Packets are lost only to damage, and there is no multicast.
  std::uint32_t first_packet = 0;
  StripeHub* hub = nullptr;  ///< For a lead, and for its stripes. It outlives them.
  std::optional<Stripe> stripe{};
  bool has_tree = false;  ///< On a reliable link: subscribers may pass the shared lane's packets on.

  /// Whether subscribers READ every frame.
  [[nodiscard]] bool lends() const { return reliable && readable; }
  /// Whether a frame on a reliable link needs its slot after its own packets have gone.
  [[nodiscard]] bool pins() const { return lends() || (reliable && layout.stripes > 0); }
};

struct SenderCounters {
  std::uint64_t fragments = 0;         ///< Sent for the first time.
  std::uint64_t repair_fragments = 0;  ///< Resent or granted.
  std::uint64_t sent_bytes = 0;        ///< Headers and payloads of all packets, and granted bytes.
  std::uint64_t rejected = 0;          ///< Malformed, damaged or stray feedback.
  std::uint64_t shared_repair_fragments = 0;
};

}  // namespace framecast::mcast
