#pragma once

#include <cstdint>

namespace framecast::engine {

/// What packets tell the network about themselves.
struct Marking {
  std::uint8_t traffic_class = 0;  ///< The IP header's DSCP and ECN byte.
  std::uint8_t service_level = 0;  ///< InfiniBand's. RoCE makes a VLAN priority of it.
  std::uint8_t ttl = 1;            ///< Of multicast.

  bool operator==(const Marking&) const = default;
};

}  // namespace framecast::engine
