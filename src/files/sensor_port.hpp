#pragma once

#include "files/sensor_watch.hpp"

namespace framecast::files {

/// Where a sensor's datagrams come: a port of this host, with its network's broadcasts, or a multicast group.
struct SensorPort {
  /// How long a reader may wait before it looks at the `watch` again.
  static constexpr Duration kLongestListen = std::chrono::milliseconds(100);

  /// A group is joined on `interface`.
  static SensorPort open(engine::Address address, const std::string& interface, engine::Merging merging);

  std::vector<SensorSocket> sockets;  ///< The first has the address itself.
  SensorWatch watch;
};

}  // namespace framecast::files
