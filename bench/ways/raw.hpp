#pragma once

// What the floors on raw sockets share.

#include <netinet/udp.h>

#include "engine/host.hpp"
#include "engine/net/socket.hpp"
#include "engine/net/udp.hpp"
#include "ways.hpp"

namespace framecast::bench {

inline constexpr std::size_t kDatagramBytes = 8972;
/// The most that one send can have the kernel cut into datagrams.
inline constexpr std::size_t kOffloadBytes = 7 * kDatagramBytes;

inline engine::Interface raw_interface() {
  return engine::interface_named(engine::environment("FRAMECAST_INTERFACE", "lo"));
}

inline engine::Address raw_group(std::size_t stripe) {
  return {0xEFC10203, static_cast<std::uint16_t>(7500 + stripe)};
}

/// A socket that sends to the stripe's group. The kernel cuts each send into datagrams of this size.
inline engine::Fd open_raw_sender(std::size_t stripe, std::size_t datagram_bytes = kDatagramBytes) {
  engine::Fd socket = engine::open_unicast_socket(raw_interface());
  engine::set_option(socket, SOL_UDP, UDP_SEGMENT, static_cast<int>(datagram_bytes),
                     "turn on segmentation offload");
  engine::check(engine::try_connect(socket, raw_group(stripe)) ? 0 : -1, "address the group");
  return socket;
}

}  // namespace framecast::bench
