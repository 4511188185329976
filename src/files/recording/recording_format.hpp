#pragma once

// How streams lie in MCAP: docs/recording.md.

#include <array>

#include "files/description_json.hpp"
#include "files/recording/crc32.hpp"
#include "framecast/core/marker.hpp"

namespace framecast::files {

/// A channel states the oldest version that can hold it.
inline constexpr const char* kPlainVersion = "1";
inline constexpr const char* kLinkedVersion = "2";
inline constexpr const char* kVersionKey = "framecast.version";
inline constexpr const char* kDescriptionKey = "framecast.description";
/// Where a channel has this key, each frame's head is followed by its `frame_crc`. A chunk that is cut short
/// cannot be checked by its own.
inline constexpr const char* kChecksumKey = "framecast.checksum";
inline constexpr const char* kFrameEncoding = "framecast.frame";
inline constexpr std::string_view kEventsSuffix = "#events";
inline constexpr std::array kMarkerNames{to_string(Marker::Kind::run_start), to_string(Marker::Kind::run_end),
                                         to_string(Marker::Kind::remark)};

/// Starts each frame's message. The control block lies just before the payload, so this can grow.
struct RecordedHead {
  std::uint32_t payload_offset;
  std::uint32_t control_bytes;
  std::uint64_t source;
  std::uint64_t epoch;
  std::uint64_t sequence;
  std::uint64_t index;
  std::int64_t capture_ns;
};
static_assert(sizeof(RecordedHead) == 48);

/// Follows the checksum in version 2. Unless `linked` is zero, the payload lies in the file's next message.
struct PayloadLink {
  std::uint32_t linked;
  std::uint32_t offset;
  std::uint32_t bytes;
};

/// Of the payload, the control block and the head, in that order.
inline std::uint32_t frame_crc(const RecordedHead& head, ConstBytes control, std::uint32_t payload_crc) {
  return mcap::crc_of(std::as_bytes(std::span(&head, 1)), mcap::crc_of(control, payload_crc));
}

}  // namespace framecast::files
