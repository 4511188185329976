#pragma once

// The payload of a packet that has several frames, as under "Packed frames" in docs/wire.md.

#include <cstring>

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// What comes before each frame but the first. The rest of its header is the previous frame's.
struct PackRecord {
  std::uint16_t bytes;
  std::uint16_t control_bytes;
  std::uint32_t sequence_step;
  std::uint64_t index;
  std::int64_t capture_ns;
  std::uint64_t source;
};
static_assert(sizeof(PackRecord) == 32);

constexpr std::size_t padded(std::size_t bytes) {
  return round_up(bytes, kPayloadAlignment);
}

/// How much of a payload a further frame takes.
constexpr std::size_t packed_bytes(std::size_t control_bytes, std::size_t frame_bytes) {
  return sizeof(PackRecord) + padded(control_bytes) + padded(frame_bytes);
}

/// Goes through the frames of one packet, starting at the first.
class PackReader {
 public:
  /// Whether the payload has just the frames that the header announces.
  static bool is_sound(const Header& header, ConstBytes payload) {
    std::size_t used = padded(header.frame.bytes);
    for (unsigned frame = 0; frame < header.further_frames; ++frame) {
      if (used + sizeof(PackRecord) > payload.size()) return false;
      const PackRecord record = record_at(&payload[used]);
      used += packed_bytes(record.control_bytes, record.bytes);
    }
    return header.position.offset == 0 && used == payload.size();
  }

  /// For a packet that is sound.
  PackReader(const Header& header, ConstBytes payload) : header_(header), payload_(payload.data()) {}

  /// As it would be if the frame had a packet of its own, but for `further_frames`.
  [[nodiscard]] const Header& header() const { return header_; }
  [[nodiscard]] ConstBytes payload() const { return {payload_, header_.frame.bytes}; }

  /// Returns false after the last frame.
  bool next() {
    if (header_.further_frames == 0) return false;
    FrameInfo& frame = header_.frame;
    const std::byte* start = payload_ + padded(frame.bytes);
    const PackRecord record = record_at(start);
    --header_.further_frames;
    ++header_.position.lane_sequence;
    frame.bytes = record.bytes;
    frame.control = {start + sizeof record, record.control_bytes};
    frame.sequence += record.sequence_step;
    frame.index = record.index;
    frame.capture_ns = record.capture_ns;
    frame.source = record.source;
    payload_ = start + packed_bytes(record.control_bytes, 0);
    return true;
  }

 private:
  static PackRecord record_at(const std::byte* place) {
    PackRecord record{};
    std::memcpy(&record, place, sizeof record);
    return record;
  }

  Header header_;
  const std::byte* payload_;
};

}  // namespace framecast::mcast
