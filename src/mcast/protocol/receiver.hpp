#pragma once

#include <functional>

#include "mcast/protocol/loss_detector.hpp"

namespace framecast::mcast {

struct ReceiverCounters {
  std::uint64_t fragments = 0;
  std::uint64_t repair_fragments = 0;
  std::uint64_t duplicates = 0;
  std::uint64_t rejected = 0;  ///< Malformed or damaged packets, and those of another stream or publisher.
  std::uint64_t damaged = 0;   ///< Those of the rejected that are known to be this publisher's.
};

/// Where a packet's payload belongs.
struct Landing {
  SlotId slot;
  std::size_t offset;  ///< Wide, so that this is returned in memory: to pack it in registers stalls the core.
  bool whole_frame;
};

/// The subscriber's side of the protocol, for one publisher: it checks headers, says where each payload
/// belongs, and gives credit. It never moves a payload, does no I/O and reads no clock.
class Receiver : Immovable {
 public:
  Receiver(ReceiverConfig config, ReceiverPort& port, Time now);

  /// `header` is the packet's first bytes, up to the layout's header size. If there is a result, the caller
  /// must put the payload there before it lets anyone see the frame.
  std::optional<Landing> on_packet(ConstBytes header, std::size_t payload_bytes, Time now);
  /// The same for a packet that lies wholly in host memory, and so may have several frames. It passes each
  /// payload that is wanted to `land`.
  using Lander = std::function<void(const Landing&, ConstBytes)>;
  void on_whole_packet(ConstBytes packet, Time now, const Lander& land);
  /// As `on_packet`, for a whole frame that the caller must now READ into the slot, and then report.
  std::optional<SlotId> on_reference(ConstBytes header, std::size_t frame_bytes, Time now);
  /// In place of `on_packet`, if the checksum or the seal is wrong. The packet is then repaired as a lost one
  /// is.
  void on_damaged(ConstBytes packet);
  /// From the reliable connection.
  void on_message(ConstBytes bytes, Time now);
  void on_read(std::uint64_t lane_sequence) { --frames_.at(lane_sequence).reads; }
  /// Part of a frame has been READ. Without a sign of that, a long frame would look like a stall.
  void on_partial_read(Time now);
  /// In place of `on_read`, if the publisher has taken the frame back from this lossy subscriber.
  void on_torn_read(std::uint64_t lane_sequence);

  /// For a lead: the slot of this frame, if its header has come. The stripes may write it until `on_parts`.
  std::optional<SlotId> await_parts(std::uint64_t lane_sequence);
  /// Frames come here in order.
  void on_parts(std::uint64_t lane_sequence, bool whole, Time now);
  /// For a stripe: frames from this one on have no place yet.
  [[nodiscard]] std::uint64_t limit() const { return frames_.limit(); }
  /// The frame at the limit has one now, for a part of this size. Nothing if the stripe lacks a slot.
  std::optional<SlotId> expect(std::uint32_t bytes, Time now);
  /// The lead does not want the frames below this one.
  void pass_over(std::uint64_t lane_sequence) { frames_.skip_to(lane_sequence); }

  /// The next frame in order, once nothing of it is missing or a lossy subscriber has given it up.
  std::optional<Reassembly::Settled> pop();
  /// The oldest lane sequence number that is still awaited.
  [[nodiscard]] std::uint64_t next_lane_sequence() const { return frames_.next(); }
  [[nodiscard]] std::uint32_t next_packet() const { return losses_.next_packet(); }
  /// Frames that were missed while this process was not running say nothing about the link.
  void excuse_losses() { trial_ = {}; }
  void release(SlotId slot) { frames_.release(slot); }
  [[nodiscard]] const FrameRecord& record(SlotId slot) const { return frames_.record(slot); }

  /// How many more frames the publisher should send for now. With none, a guest also refuses those that the
  /// group is sent, as its publisher does not wait for it.
  void set_room(std::uint32_t frames) { room_ = frames; }
  /// Sends what is due. `free_entries` more packets fit in the ring. Returns when to call again.
  Time advance(Time now, std::uint32_t free_entries);

  Session& session() { return session_; }
  [[nodiscard]] const Session& session() const { return session_; }
  /// One past the highest sequence number that has been seen.
  [[nodiscard]] std::uint64_t known_below() const { return known_below_; }
  [[nodiscard]] const ReceiverCounters& counters() const { return counters_; }

 private:
  /// How a lossy subscriber has fared since it first gave up a frame.
  struct Trial {
    Time ends_at = kNever;
    std::uint64_t whole = 0;
    std::uint64_t given_up = 0;
  };

  [[nodiscard]] bool lossy() const { return is_lossy(config_.interest.delivery); }
  [[nodiscard]] bool refuses() const { return room_ == 0 && lossy() && !config_.own_lane; }
  void make_room(std::uint64_t lane_sequence, Time now);
  void skip_to(std::uint64_t lane_sequence, Time now);
  bool is_premature(const Header& heartbeat, Time now);
  void on_heartbeat(const Header& header, Time now);
  Time expire(Time now);
  [[nodiscard]] bool plausible(Position position, const FrameInfo& frame) const;
  [[nodiscard]] bool in_reach(const Header& header) const;
  bool has_fragment(const Header& header, std::size_t payload_bytes, Time now);
  std::optional<Header> read_header(ConstBytes bytes);
  std::optional<Landing> on_fragment(const Header& header, std::size_t payload_bytes, bool first, Time now);
  void count_packet(const Header& header, bool first, Time now);
  void send_status(Time now, std::uint32_t free_entries);
  void on_grant(const Grant& grant, Time now);

  ReceiverConfig config_;
  ReceiverPort& port_;
  Session session_;
  Reassembly frames_;
  Congestion congestion_;
  LossDetector losses_;
  Status told_;
  std::uint32_t room_ = Status::kAnyRoom;
  std::uint32_t extra_credit_ = 0;
  Time extra_credit_at_{};
  Time status_due_ = kNever;
  std::uint64_t known_below_ = 0;
  std::uint64_t first_lane_sequence_ = 0;
  std::uint64_t begun_below_ = 0;
  std::uint32_t awaited_packet_ = 0;  // In a tree, at the last heartbeat.
  Time overtaken_at_ = kNever;        // Since when heartbeats have been ahead of that.
  Trial trial_;
  ReceiverCounters counters_;
};

}  // namespace framecast::mcast
