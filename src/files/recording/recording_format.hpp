#pragma once

// How streams lie in MCAP: docs/recording.md.

#include <array>

#include "files/json.hpp"
#include "files/npy.hpp"
#include "files/recording/crc32.hpp"
#include "framecast/core/marker.hpp"

namespace framecast::files {

inline constexpr const char* kRecordingVersion = "1";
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

/// Of the payload, the control block and the head, in that order.
inline std::uint32_t frame_crc(const RecordedHead& head, ConstBytes control, std::uint32_t payload_crc) {
  return mcap::crc_of(std::as_bytes(std::span(&head, 1)), mcap::crc_of(control, payload_crc));
}

/// As in recordings, and in the commands' output.
inline Json json_of(const Description& description) {
  return {{"dtype", to_string(description.dtype)},
          {"numpy_dtype", numpy_name(description.dtype)},
          {"shape", description.shape},
          {"strides", description.strides},
          {"format", description.format},
          {"frame_bytes", description.frame_bytes},
          {"control_bytes", description.control_bytes},
          {"attributes", description.attributes}};
}

}  // namespace framecast::files
