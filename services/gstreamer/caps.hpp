#pragma once

// How caps and buffers appear in a stream: docs/video.md.

#include <gst/video/video.h>

#include "gstreamer/element.hpp"
#include "images/raster.hpp"

namespace framecast::gst {

inline constexpr const char* kCapsAttribute = "gst.caps";

/// The control block of a stream that has that attribute.
struct BufferFacts {
  std::uint64_t pts;
  std::uint64_t dts;
  std::uint64_t duration;
  std::uint64_t flags;
};

/// Its `frame_bytes` is zero, unless the caps say how large a buffer is.
Description description_of(const GstCaps& caps);
Owned<GstCaps> caps_of(const Description& description);

/// All that is offered, in the order that has what becomes shaped frames first.
Owned<GstCaps> shaped_first(GstCaps& offered);

/// How such frames lie, if they are raw video whose rows are not where these caps would have them.
std::optional<GstVideoInfo> unusual_layout(const Description& description, const GstCaps& caps);

}  // namespace framecast::gst
