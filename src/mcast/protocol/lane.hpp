#pragma once

#include <memory>

#include "mcast/delivery/slot_table.hpp"
#include "mcast/protocol/lane_feed.hpp"
#include "mcast/protocol/packet_batch.hpp"

namespace framecast::mcast {

/// A run of frames on its way to the multicast group, or to one subscriber. It has a hold on each frame's
/// slot from `push` until the frame is below the floor and no unfinished batch points into it. A lead
/// lane, whose layout has stripes, keeps it until those have finished too. A stripe's lane holds no slots.
class Lane {
 public:
  /// How far its subscribers let it go.
  struct Credit {
    std::uint64_t frame_limit = 0;
    std::int32_t packets = 0;
  };

  /// While the sender waits, heartbeats expose a lost tail and draw a new Status in place of a lost one.
  static constexpr Duration kFirstHeartbeat = std::chrono::milliseconds(1);
  static Duration next_heartbeat_interval(Duration last) {
    return std::clamp<Duration>(last * 3 / 2, kFirstHeartbeat, std::chrono::milliseconds(50));
  }

  /// What has gone into a batch. Small frames are a fragment each, and may share a packet.
  struct Added {
    std::size_t packets = 0;
    std::size_t fragments = 0;
    std::size_t bytes = 0;  ///< Of headers and payloads.
  };

  Lane(PeerId to, Identity identity, const Layout& layout, std::uint32_t capacity,
       std::uint32_t first_packet);

  [[nodiscard]] bool has_room() const { return !frames_.full(); }
  void push(const OutFrame& frame) {
    if (feed_) feed_->put(head(), {frame.payload, frame.info.bytes});
    frames_.push({frame, 0});
  }
  /// Makes an empty lane a stripe's. It then has no heartbeats but while it waits.
  void follow_from(std::uint64_t lane_sequence);
  [[nodiscard]] bool follows() const { return follows_; }
  /// Null unless it is a lead.
  [[nodiscard]] const std::shared_ptr<LaneFeed>& feed() const { return feed_; }
  /// Shows a lead's stripes how far it has come. Returns whether they have had news since the last call.
  bool show();
  /// Frames below this have gone whole, with their stripes, or have been passed.
  [[nodiscard]] std::uint64_t sent_below() const {
    return feed_ ? std::min(next_.lane_sequence, feed_->sent_below()) : next_.lane_sequence;
  }
  /// For a lane sequence number from `oldest` on.
  [[nodiscard]] const OutFrame& frame(std::uint64_t lane_sequence) const {
    return frames_[lane_sequence - released_].frame;
  }

  [[nodiscard]] std::uint64_t oldest() const { return released_; }
  /// One past the newest lane sequence number.
  [[nodiscard]] std::uint64_t head() const { return released_ + frames_.size(); }
  /// The next fragment to go out for the first time.
  [[nodiscard]] Position next() const { return next_; }
  [[nodiscard]] std::uint32_t next_packet() const { return next_packet_; }
  /// Nothing below this lane sequence number is sent any more.
  [[nodiscard]] std::uint64_t floor() const { return floor_; }
  [[nodiscard]] bool empty() const { return frames_.empty(); }

  /// Treats the frames below `lane_sequence` as sent, whether they were or not.
  void pass_to(std::uint64_t lane_sequence) {
    passed_ = std::max(passed_, lane_sequence);
    next_ = std::max(next_, {lane_sequence, 0});
  }
  void raise_floor(std::uint64_t lane_sequence);
  void release(SlotTable& slot_table, std::uint64_t finished_batches);
  /// The same for a stripe's lane.
  void release(std::uint64_t finished_batches);

  Added add_fragments(PacketBatch& batch, Credit credit, Time now);
  /// Whether a repair would need no packet of its own. One to kEveryone is shared.
  [[nodiscard]] bool packs_repair(const PacketBatch& batch, PeerId to, Position position) const {
    return packs(batch, to, repair_type(to), position);
  }
  /// A shared one's packet has a number in place of the stamp, and so needs credit.
  Added add_repair(PacketBatch& batch, PeerId to, std::uint32_t stamp, Position position);
  /// Returns the bytes that it has added.
  std::size_t add_heartbeat(PacketBatch& batch, std::uint32_t padding, Time now);
  /// The same for one of its subscribers alone. The lane's own heartbeat stays due.
  std::size_t add_heartbeat_for(PeerId to, PacketBatch& batch, std::uint32_t padding) const;

  /// Heartbeats come sooner while the publisher is `waiting` for a subscriber.
  [[nodiscard]] Time heartbeat_due(bool waiting) const;
  void hasten_heartbeat() { last_sent_ = {}; }

 private:
  struct Entry {
    OutFrame frame;
    std::uint64_t last_batch;
  };

  static Type repair_type(PeerId to) { return to == kEveryone ? Type::shared_repair : Type::repair; }
  [[nodiscard]] bool packs(const PacketBatch& batch, PeerId to, Type type, Position position) const {
    return position.offset == 0 &&
           batch.can_pack(to, type, position.lane_sequence, frame(position.lane_sequence).info);
  }
  std::uint32_t add(PacketBatch& batch, PeerId to, Type type, std::uint32_t number, Position position);
  std::size_t pack(PacketBatch& batch, std::uint64_t lane_sequence);

  PeerId to_;
  Identity identity_;
  Layout layout_;
  engine::Fifo<Entry> frames_;
  std::uint64_t released_ = 0;
  std::uint64_t floor_ = 0;
  std::uint64_t passed_ = 0;
  Position next_;
  std::uint32_t next_packet_;
  Time last_sent_{};
  Duration heartbeat_interval_;
  std::shared_ptr<LaneFeed> feed_;
  bool follows_ = false;
};

}  // namespace framecast::mcast
