#pragma once

#include "mcast/protocol/roster.hpp"

namespace framecast::mcast {

/// A frame in the window. Its payload and control stay as they are until the sender has released it.
struct OutFrame {
  FrameInfo info{};
  const std::byte* payload = nullptr;  ///< Never dereferenced here: it may be on a GPU.
};

struct SenderCounters {
  std::uint64_t fragments = 0;         ///< Multicast for the first time.
  std::uint64_t repair_fragments = 0;  ///< Resent or granted.
  std::uint64_t sent_bytes = 0;        ///< Headers and payloads of all packets, and granted bytes.
  std::uint64_t rejected = 0;          ///< Malformed or stray feedback.
};

/// The publisher's side of the protocol, for one transport: it cuts frames into packets within the
/// subscribers' credit, and repairs what they report missing. It does no I/O and reads no clock.
class Sender : Immovable {
 public:
  Sender(const SenderConfig& config, SenderPort& port);

  /// Takes the next frame in sequence. At most `slots` may be unreleased.
  void publish(const OutFrame& frame);
  /// No more frames will come. `failure` is empty if the source finished as it meant to.
  void finish(std::string failure) { progress_.ending = std::move(failure); }

  void on_connect(PeerId id, Time now) { roster_.on_connect(id, now); }
  void on_close(PeerId id, std::string_view why) { roster_.on_close(id, why); }
  /// From a subscriber's reliable connection.
  void on_message(PeerId id, ConstBytes bytes);
  /// Feedback that may have come from anywhere.
  void on_datagram(ConstBytes bytes);

  /// Adds the packets that are due: a probe, repairs, new fragments, and then a heartbeat.
  void fill(PacketBatch& batch, Time now);
  /// Grants READs and runs the subscribers' timers. Returns when to call again.
  Time advance(Time now);
  /// When `fill` has a heartbeat to add, even if nothing else happens.
  [[nodiscard]] Time heartbeat_due() const;

  /// No subscriber needs the frames before this one. Batches still in flight may.
  [[nodiscard]] std::uint64_t released_below() const;
  /// Whether the stream has ended and every subscriber has confirmed that, or is gone.
  [[nodiscard]] bool done() const;
  [[nodiscard]] const SenderCounters& counters() const { return counters_; }
  Roster& roster() { return roster_; }

 private:
  [[nodiscard]] const OutFrame& frame(std::uint64_t sequence) const { return frames_[sequence & mask_]; }
  bool on_feedback(PeerId id, const Message& message);
  void queue_repairs(Peer& peer, const Gaps& gaps);
  static Peer::Repair* next_repair(Peer& peer);
  void grant(PeerId id, Peer& peer);
  void add_repairs(PacketBatch& batch, PeerId id, Peer& peer);
  void add_fragments(PacketBatch& batch, Time now);
  void add_heartbeat(PacketBatch& batch, std::uint32_t padding, Time now);
  std::uint32_t add_packet(PacketBatch& batch, PeerId to, Type type, std::uint32_t number, Position position);

  SenderConfig config_;
  Roster::Progress progress_;
  Roster roster_;
  std::vector<OutFrame> frames_;
  std::uint64_t mask_;
  Time last_multicast_{};
  Time probe_due_{};
  Duration heartbeat_interval_;
  SenderCounters counters_;
};

}  // namespace framecast::mcast
