#pragma once

// What the floors on raw sockets share.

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

}  // namespace framecast::bench
