#pragma once

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "framecast/core/range.hpp"

namespace framecast::pipeline {

/// What is kept of each frame.
struct Cut {
  std::size_t offset;
  Description kept;  ///< Packed, and of one size.

  /// For a frame of this size. One that is not simply its shape's elements is a run of elements, or of bytes.
  /// Throws for a range that it lacks.
  static Cut of(const Description& frames, std::size_t frame_bytes, const std::optional<Range>& rows = {},
                const std::optional<Range>& bytes = {}) {
    const std::size_t element = element_bytes(frames.dtype);
    const bool plain =
        !bytes && frames.format.empty() && frames.strides.empty() && frame_bytes % element == 0;
    Description kept{.shape = {frame_bytes},
                     .frame_bytes = frame_bytes,
                     .control_bytes = frames.control_bytes,
                     .attributes = frames.attributes};
    if (bytes) kept.attributes.erase("numpy.descr");  // The last axis is no longer a record.
    if (plain) {
      kept.dtype = frames.dtype;
      kept.shape =
          control::extent_bytes(frames) == frame_bytes ? frames.shape : std::vector{frame_bytes / element};
    }
    if (!rows && !bytes) return {0, std::move(kept)};
    if (rows && (!plain || kept.shape.empty() || (!frames.shape.empty() && kept.shape != frames.shape)))
      engine::fail(ErrorCode::invalid_argument, "frames of {} have no rows to keep; give a range of bytes",
                   to_string(frames));
    const Range range = rows ? *rows : *bytes;
    const std::size_t length = kept.shape.front();
    const std::size_t end = range.end.value_or(length);
    if (range.first >= end || end > length) {
      engine::fail(ErrorCode::invalid_argument, "the {} {}:{} are not within a frame's {}",
                   rows ? "rows" : "bytes", range.first, end, length);
    }
    kept.shape.front() = end - range.first;
    kept.frame_bytes = frame_bytes / length * (end - range.first);
    return {frame_bytes / length * range.first, std::move(kept)};
  }

  /// How much of a frame of this size is kept.
  [[nodiscard]] std::size_t bytes_of(std::size_t frame_bytes) const {
    return std::min(frame_bytes - std::min(frame_bytes, offset), kept.frame_bytes);
  }
};

}  // namespace framecast::pipeline
