#pragma once

#include "files/frame_source.hpp"

namespace framecast::files {

/// Bytes of no fixed shape: up to the options' `frame_bytes`, or else all that a datagram can hold.
inline Description describe_datagrams(const SourceOptions& options) {
  return {.frame_bytes = options.frame_bytes.value_or(kMaxDatagramBytes)};
}

/// The datagrams that come to HOST:PORT, an address of this host, with its network's broadcasts, or a
/// multicast group. It never ends.
std::unique_ptr<FrameSource> open_sensor(const std::string& address, const SourceOptions& options);

}  // namespace framecast::files
