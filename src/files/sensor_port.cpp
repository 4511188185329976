#include "files/sensor_port.hpp"

#include <net/if.h>

#include <thread>

namespace framecast::files {
namespace {

using engine::Address;

// To join a group, an interface needs no address.
std::optional<engine::Interface> member_for(Address address, const std::string& name) {
  if (!address.is_multicast()) return std::nullopt;
  if (name.empty()) {
    engine::fail(ErrorCode::invalid_argument,
                 "{} is a multicast group; name its network with --sensor-interface", address.host());
  }
  const auto index = static_cast<int>(if_nametoindex(name.c_str()));
  return index != 0 ? engine::Interface{name, index, {}} : engine::interface_named(name);
}

engine::Fd listen_at(Address address, engine::Merging merging) {
  engine::Fd socket = engine::open_udp_socket(address.family(), merging);
  // Another publisher's SensorWatch may have the port for a moment.
  for (const Time limit = Clock::now() + 2 * SensorWatch::kSearch; Clock::now() < limit;
       std::this_thread::sleep_for(SensorPort::kLongestListen)) {
    if (engine::try_bind(socket, address)) return socket;
    if (errno != EADDRINUSE) break;
  }
  engine::bind_to(socket, address);
  return socket;
}

// A socket with an address of its own hears no broadcast, which is how many lidars leave the factory.
void listen_to_broadcasts(Address address, std::vector<SensorSocket>& sockets) {
  if (address.is_ipv6() || address.is_loopback()) return;
  for (const engine::Interface& interface : engine::usable_interfaces()) {
    if (interface.address.ip != address.ip) continue;
    const std::uint32_t hosts = ~Address(interface.netmask, 0).ipv4();
    for (const std::uint32_t everyone : {INADDR_BROADCAST, address.ipv4() | hosts}) {
      engine::Fd socket = engine::open_udp_socket(AF_INET, engine::Merging::off);
      engine::set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1, "share the broadcasts");
      const bool wanted = everyone == INADDR_BROADCAST || hosts > 1;
      if (wanted && engine::try_option(socket, SOL_SOCKET, SO_BINDTOIFINDEX, interface.index) &&
          engine::try_bind(socket, {everyone, address.port}))
        sockets.emplace_back(std::move(socket));
    }
    return;
  }
}

}  // namespace

SensorPort SensorPort::open(Address address, const std::string& interface, engine::Merging merging) {
  const std::optional<engine::Interface> member = member_for(address, interface);
  SensorPort port{{}, SensorWatch(address, member)};
  port.sockets.emplace_back(member ? engine::open_group_socket(*member, address, merging)
                                   : listen_at(address, merging));
  // A sensor sends a frame in one burst, and cannot be asked again.
  constexpr int kBufferBytes = 32 << 20;
  const engine::Fd& socket = port.sockets.front().fd();
  if (!engine::try_option(socket, SOL_SOCKET, SO_RCVBUFFORCE, kBufferBytes))
    engine::try_option(socket, SOL_SOCKET, SO_RCVBUF, kBufferBytes);
  listen_to_broadcasts(address, port.sockets);
  return port;
}

}  // namespace framecast::files
