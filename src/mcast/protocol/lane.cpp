#include "mcast/protocol/lane.hpp"

namespace framecast::mcast {

Lane::Lane(PeerId to, Identity identity, const Layout& layout, std::uint32_t capacity,
           std::uint32_t first_packet)
    : to_(to),
      identity_(identity.of_lane(to)),
      layout_(layout),
      frames_(capacity),
      next_packet_(first_packet),
      heartbeat_interval_(kFirstHeartbeat),
      feed_(layout.stripes > 0 ? std::make_shared<LaneFeed>(capacity, layout.stripes) : nullptr) {}

void Lane::follow_from(std::uint64_t lane_sequence) {
  released_ = lane_sequence;
  raise_floor(lane_sequence);
  follows_ = true;
}

bool Lane::show() {
  feed_->show({next_.lane_sequence, passed_, floor_});
  return feed_->take_news();
}

void Lane::raise_floor(std::uint64_t lane_sequence) {
  floor_ = std::max(floor_, lane_sequence);
  pass_to(floor_);
}

void Lane::release(SlotTable& slot_table, std::uint64_t finished_batches) {
  std::uint64_t limit = floor_;
  if (feed_ && released_ < limit) {
    feed_->show({next_.lane_sequence, passed_, floor_});
    limit = std::min(limit, feed_->released_below());
  }
  for (; released_ < limit && frames_.front().last_batch <= finished_batches; ++released_) {
    slot_table.release(frames_.pop().frame.slot);
  }
}

void Lane::release(std::uint64_t finished_batches) {
  for (; released_ < floor_ && frames_.front().last_batch <= finished_batches; ++released_) frames_.pop();
}

std::uint32_t Lane::add(PacketBatch& batch, PeerId to, Type type, std::uint32_t number, Position position) {
  Entry& entry = frames_[position.lane_sequence - released_];
  const OutFrame& source = entry.frame;
  const std::uint32_t bytes =
      std::min(layout_.fragment_bytes, layout_.carried(source.info.bytes) - position.offset);
  batch.add({kWireVersion, type, number, identity_}, position, source.info,
            {to, bytes, source.payload + position.offset});
  entry.last_batch = batch.number();
  return bytes;
}

std::size_t Lane::pack(PacketBatch& batch, std::uint64_t lane_sequence) {
  Entry& entry = frames_[lane_sequence - released_];
  entry.last_batch = batch.number();
  return batch.pack(entry.frame.info, entry.frame.payload);
}

// Inlined throughout, and on a copy of the position, no field is stored in parts and then loaded whole. That
// stalls a core for longer than the rest takes.
[[gnu::flatten]] Lane::Added Lane::add_fragments(PacketBatch& batch, Credit credit, Time now) {
  const std::uint64_t limit = std::min(credit.frame_limit, head());
  auto [lane_sequence, offset] = next_;
  Added added;
  for (; lane_sequence < limit; ++added.fragments) {
    if (packs(batch, to_, Type::data, {lane_sequence, offset})) {
      added.bytes += pack(batch, lane_sequence++);
      continue;
    }
    if (std::cmp_greater_equal(added.packets, credit.packets) || batch.full()) break;
    const std::uint32_t bytes = add(batch, to_, Type::data, next_packet_++, {lane_sequence, offset});
    offset += bytes;
    if (offset == layout_.carried(frame(lane_sequence).info.bytes)) {
      ++lane_sequence;
      offset = 0;
    }
    ++added.packets;
    added.bytes += layout_.header_bytes() + bytes;
  }
  if (added.fragments == 0) return added;
  next_ = {lane_sequence, offset};
  last_sent_ = now;
  heartbeat_interval_ = kFirstHeartbeat;
  return added;
}

Lane::Added Lane::add_repair(PacketBatch& batch, PeerId to, std::uint32_t stamp, Position position) {
  if (packs_repair(batch, to, position)) return {0, 1, pack(batch, position.lane_sequence)};
  const std::uint32_t number = to == kEveryone ? next_packet_++ : stamp;
  return {1, 1, layout_.header_bytes() + add(batch, to, repair_type(to), number, position)};
}

std::size_t Lane::add_heartbeat(PacketBatch& batch, std::uint32_t padding, Time now) {
  const std::size_t bytes = add_heartbeat_for(to_, batch, padding);
  if (bytes > 0 && padding == 0) {
    last_sent_ = now;
    heartbeat_interval_ = next_heartbeat_interval(heartbeat_interval_);
  }
  return bytes;
}

std::size_t Lane::add_heartbeat_for(PeerId to, PacketBatch& batch, std::uint32_t padding) const {
  if (batch.full()) return 0;
  batch.add({kWireVersion, Type::heartbeat, next_packet_, identity_}, next_, {},
            {to, padding, nullptr, true});
  return layout_.header_bytes() + padding;
}

Time Lane::heartbeat_due(bool waiting) const {
  if (follows_ && !waiting) return kNever;
  return last_sent_ + (waiting ? heartbeat_interval_ : kIdleHeartbeat);
}

}  // namespace framecast::mcast
