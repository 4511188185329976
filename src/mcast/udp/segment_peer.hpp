#pragma once

#include "engine/net/byte_stream.hpp"
#include "mcast/udp/segment_stream.hpp"

namespace framecast::mcast::udp {

/// A publisher's end of one subscriber's segment stream. A stopped process acknowledges no segment, so it
/// then asks the subscriber's kernel, by a TCP connection, whether the process and its host are still there.
class SegmentPeer : Immovable {
 public:
  /// `interface` outlives it, and `listener` is where the subscriber listens for that connection.
  SegmentPeer(ConstBytes welcome, SegmentStream::Send send, const engine::Interface& interface,
              engine::Address listener)
      : stream_(welcome, std::move(send)), interface_(interface), listener_(listener) {}

  ~SegmentPeer() { stream_.reset(); }

  SegmentStream& stream() { return stream_; }
  /// Returns when to call again.
  Time advance(Time now);
  /// As `ByteStream::unanswered`.
  [[nodiscard]] Duration unanswered(Time now) const;
  /// Whether the subscriber has ended the stream, or has died.
  [[nodiscard]] bool gone() const { return stream_.ended() || (refused_ && proven_); }

  /// It goes on for a while, to deliver its last messages.
  void close(Time now) { linger_until_ = std::min(linger_until_, now + kLastMessagesLimit); }
  [[nodiscard]] bool closing() const { return linger_until_ != kNever; }

 private:
  static constexpr Duration kLastMessagesLimit = std::chrono::seconds(3);

  void probe(Time now);

  SegmentStream stream_;
  const engine::Interface& interface_;
  engine::Address listener_;
  std::unique_ptr<engine::ByteStream> probe_;
  Time probed_at_{};
  Time called_at_{};
  Time host_answered_at_{};
  Time linger_until_ = kNever;
  Time prove_until_ = kNever;
  bool proven_ = false;  // A probe has connected, so a refusal is the kernel's and not a firewall's.
  bool refused_ = false;
};

}  // namespace framecast::mcast::udp
