#pragma once

#include <string>
#include <vector>

#include "engine/net/address.hpp"
#include "engine/net/marking.hpp"

namespace framecast::engine {

/// A network interface that is up and has an IPv4 address.
struct Interface {
  std::string name;
  int index = 0;
  Address address;
  std::size_t mtu = 0;
  std::uint32_t netmask = 0;
  Marking marking{};  ///< For what is sent through it.

  [[nodiscard]] bool on_subnet(Address other) const { return ((address.ip ^ other.ip) & netmask) == 0; }
};

/// One for each address.
std::vector<Interface> usable_interfaces();

/// Throws `unavailable`, listing the interfaces that would do.
Interface interface_named(const std::string& name);

/// The interface whose address this host uses to reach `peer`. Sends nothing.
Interface interface_towards(Address peer);

/// Moves the process into a new network namespace that has loopback alone, so that nothing it or its
/// children send can leave. Call it before any thread starts.
void enter_private_network();

}  // namespace framecast::engine
