#pragma once

// Frames as the messages of ROS 2's sensor_msgs, in CDR, which is what robot teams' viewers open.

#include <functional>
#include <optional>

#include "files/recording/mcap_format.hpp"

namespace framecast::files::ros {

inline constexpr const char* kEncoding = "cdr";
inline constexpr const char* kFrameIdAttribute = "ros.frame_id";
inline constexpr const char* kImageEncodingAttribute = "ros.encoding";

/// What lies before and after a frame's payload in its message.
struct Envelope {
  mcap::Builder before;
  mcap::Builder after;
};

/// How one stream's frames become messages.
struct Wrapper {
  mcap::Schema schema;
  /// Gives nothing for a frame of a size that cannot be such a message.
  std::function<std::optional<Envelope>(std::int64_t capture_ns, std::size_t bytes)> envelope;
};

/// For images, JPEG and PNG frames and point clouds. `stream` names their coordinate frame, unless an
/// attribute does.
std::optional<Wrapper> wrapper_for(const std::string& stream, const Description& description);

struct Image {
  Description description;
  std::int64_t stamp_ns;
  ConstBytes data;
  bool big_endian;
};

bool is_image(const mcap::Channel& channel);
/// Gives nothing if it is malformed, or of an encoding that has no shape here.
std::optional<Image> parse_image(ConstBytes message);

}  // namespace framecast::files::ros
