#pragma once

#include <functional>

#include "engine/checksum.hpp"
#include "engine/fifo.hpp"
#include "mcast/wire.hpp"

namespace framecast::mcast::udp {

/// Carries messages reliably and in order by datagrams, for a subscriber that has no descriptor to spare for
/// TCP. It is go-back-N: see "Segments" in docs/wire.md. It does no I/O and reads no clock.
class SegmentStream : Immovable {
 public:
  using Send = std::function<void(ConstBytes datagram)>;

  /// `welcome` is the last message that went by TCP. Every segment has its identity and subscriber's id.
  SegmentStream(ConstBytes welcome, Send send);

  /// The prefix of an undamaged segment. Nothing for any other datagram.
  static std::optional<Prefix> recognise(ConstBytes datagram);
  /// Tells the sender of a segment that its stream is no longer there.
  static void turn_away(ConstBytes segment, const Send& send);
  [[nodiscard]] bool owns(const Prefix& prefix) const {
    return prefix.identity == prefix_.identity && prefix.number == prefix_.number;
  }

  /// Returns false if too many messages are unacknowledged.
  bool send(ConstBytes message, Time now);
  /// Takes a segment that it owns. Gives its message if that is the next, valid until the next call.
  std::optional<ConstBytes> receive(ConstBytes segment, Time now);
  /// Repeats what is overdue. Returns when to call again.
  Time advance(Time now);
  /// Ends the stream at both ends. If this is lost, the peer's next segment is turned away.
  void reset();

  [[nodiscard]] bool ended() const { return ended_; }
  /// Whether the peer has every message, or never will.
  [[nodiscard]] bool flushed() const { return ended_ || unacknowledged_.empty(); }
  /// Since when it has waited for an acknowledgement and heard nothing, or `kNever`.
  [[nodiscard]] Time silent_since() const { return flushed() ? kNever : heard_at_; }

 private:
  static constexpr std::size_t kWindow = 16;

  struct Stored {
    MessageBuffer bytes;
    std::size_t size;
  };

  void transmit(std::size_t place);

  Prefix prefix_;
  Send send_;
  engine::Fifo<Stored> unacknowledged_{kWindow};
  std::uint32_t first_unacknowledged_ = 0;
  std::uint32_t expected_ = 0;
  Duration timeout_;
  Time repeat_at_ = kNever;
  Time heard_at_{};
  bool ended_ = false;
  MessageBuffer received_{};
};

}  // namespace framecast::mcast::udp
