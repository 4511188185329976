#pragma once

// How streams lie in MCAP: docs/recording.md.

#include <array>

#include "framecast/core/marker.hpp"
#include "pipeline/json.hpp"

namespace framecast::pipeline {

inline constexpr const char* kRecordingVersion = "1";
inline constexpr const char* kVersionKey = "framecast.version";
inline constexpr const char* kDescriptionKey = "framecast.description";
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

/// As in recordings, and in the commands' output.
inline Json json_of(const Description& description) {
  return {{"dtype", to_string(description.dtype)},  {"shape", description.shape},
          {"strides", description.strides},         {"format", description.format},
          {"frame_bytes", description.frame_bytes}, {"control_bytes", description.control_bytes},
          {"attributes", description.attributes}};
}

}  // namespace framecast::pipeline
