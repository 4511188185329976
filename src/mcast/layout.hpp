#pragma once

// How frames are cut into stripes and packets.

#include <algorithm>
#include <cstdint>

#include "engine/basics.hpp"

namespace framecast::mcast {

/// A header's fixed fields end here. The control block follows, and the header ends with a checksum.
inline constexpr std::size_t kControlOffset = 92;
inline constexpr std::size_t kFixedHeaderBytes = 96;
inline constexpr std::size_t kMaxExtensionBytes = 256;
inline constexpr std::size_t kPayloadAlignment = 16;
/// A card's writes to a GPU are fastest in whole PCIe packets of this size.
inline constexpr std::size_t kRdmaAlignment = 128;
/// Frames up to this size share packets. For larger ones, the copy costs more than a packet saves.
inline constexpr std::size_t kMaxPackedFrameBytes = 1024;

/// How one transport cuts one stream's frames.
struct Layout {
  std::uint32_t frame_bytes = 0;
  std::uint32_t control_bytes = 0;
  std::uint32_t fragment_bytes = 0;
  std::uint32_t extension_bytes = 0;  ///< In each header, for a seal or a later version's fields.
  /// If not zero, this is a lead: a frame is one packet with no payload, and so many stripes carry that. It
  /// is not on the wire, as the endpoint says it.
  std::uint32_t stripes = 0;

  /// The same with the largest fragments that fit such packets: a multiple of `alignment`, if there is room
  /// for that. Throws if there is none for a payload.
  [[nodiscard]] Layout fit(std::size_t packet_bytes, std::size_t alignment = kPayloadAlignment) const;

  [[nodiscard]] std::size_t header_bytes() const {
    return kFixedHeaderBytes + round_up(control_bytes, kPayloadAlignment) + extension_bytes;
  }
  [[nodiscard]] std::size_t packet_bytes() const { return header_bytes() + fragment_bytes; }
  /// Of any packet but a probe. Small frames that share one take no more than this.
  [[nodiscard]] std::size_t largest_payload() const {
    return frame_bytes <= kMaxPackedFrameBytes ? fragment_bytes : std::min(fragment_bytes, frame_bytes);
  }
  /// How much of a frame of this size its own packets carry.
  [[nodiscard]] std::uint32_t carried(std::uint32_t bytes) const { return stripes == 0 ? bytes : 0; }
  /// An empty frame still takes a packet.
  [[nodiscard]] std::uint32_t fragments(std::uint32_t bytes) const {
    return carried(bytes) == 0 ? 1 : (bytes - 1) / fragment_bytes + 1;
  }

  bool operator==(const Layout&) const = default;
};

/// One of the lanes that carry a lead's payloads between them.
struct Stripe {
  struct Part {
    std::uint32_t offset;
    std::uint32_t bytes;
  };

  std::uint32_t number = 0;
  std::uint32_t count = 1;
  /// If not zero, it is a partition: each part starts at a multiple of this, whatever its frame's size.
  std::uint32_t length = 0;

  [[nodiscard]] Stripe sibling(std::uint32_t its_number) const { return {its_number, count, length}; }
  /// Its part of a frame of this size. The first stripe's is the largest, and those of the last may be empty.
  [[nodiscard]] Part part_of(std::uint32_t bytes) const {
    const std::size_t each = length != 0 ? length : round_up(divide_up(bytes, count), kRdmaAlignment);
    const std::size_t offset = std::min<std::size_t>(number * each, bytes);
    return {static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(std::min(each, bytes - offset))};
  }
  /// The most that any stripe carries of a frame up to this size.
  [[nodiscard]] std::uint32_t largest_part(std::uint32_t bytes) const {
    return sibling(0).part_of(bytes).bytes;
  }
};

/// Those of a lead's stripes that one subscriber joins.
struct StripeRange {
  std::uint16_t first = 0;
  std::uint16_t count = 0;

  /// The fewest that carry these bytes of each frame. That is all, unless they are partitions.
  static StripeRange covering(Stripe any, std::size_t offset, std::size_t bytes) {
    if (any.length == 0 || bytes == 0) return {0, static_cast<std::uint16_t>(any.count)};
    const std::size_t first = offset / any.length;
    return {static_cast<std::uint16_t>(first),
            static_cast<std::uint16_t>(divide_up(offset + bytes, any.length) - first)};
  }
  [[nodiscard]] bool has(std::size_t stripe) const { return stripe - first < count; }
};

}  // namespace framecast::mcast
