#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/net/address.hpp"
#include "engine/net/marking.hpp"

namespace framecast::engine {

/// Zeros mean any.
struct PortRange {
  std::uint16_t first = 0;
  std::uint16_t last = 0;
};

/// A network interface that is up, with one of its addresses.
struct Interface {
  std::string name{};
  int index = 0;
  Address address{};
  std::size_t mtu = 0;
  Address::Ip netmask{};
  Marking marking{};  ///< For what is sent through it.
  PortRange ports{};  ///< For sockets that peers send to.

  [[nodiscard]] bool on_subnet(Address other) const;
  /// The same, with this port alone.
  [[nodiscard]] Interface at_port(std::uint16_t port) const;
  /// The interface of this name as it is among `present`: its address may have been replaced, or its card
  /// plugged in again. Of its addresses, it takes one of `peer`'s subnet, or else of its family, and prefers
  /// its own.
  [[nodiscard]] std::optional<Interface> among(const std::vector<Interface>& present, Address peer) const;
};

/// One for each address, but for IPv6's link-local ones, which mean nothing to another host's list of
/// interfaces.
std::vector<Interface> usable_interfaces();

/// Throws `unavailable`, listing the interfaces that would do.
Interface interface_named(const std::string& name);

/// The interface whose address this host uses to reach `peer`. Sends nothing.
Interface interface_towards(Address peer);

/// That of the default route, or else the first that is not loopback, if there is one.
std::optional<Interface> outward_interface();

/// Moves the process into a new network namespace that has loopback alone, so that nothing it or its
/// children send can leave. Call it before any thread starts.
void enter_private_network();

}  // namespace framecast::engine
