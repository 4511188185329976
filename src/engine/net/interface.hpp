#pragma once

#include <string>

#include "engine/net/address.hpp"

namespace framecast::engine {

/// A network interface that is up and has an IPv4 address.
struct Interface {
  std::string name;
  int index = 0;
  Address address;
  std::size_t mtu = 0;
};

/// Throws `unavailable`, listing the interfaces that would do.
Interface interface_named(const std::string& name);

/// The interface whose address this host uses to reach `peer`. Sends nothing.
Interface interface_towards(Address peer);

/// Moves the process into a new network namespace that has loopback alone, so that nothing it or its
/// children send can leave. Call it before any thread starts.
void enter_private_network();

}  // namespace framecast::engine
