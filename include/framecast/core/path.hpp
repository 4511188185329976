#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace framecast {

/// How frames travel.
enum class Transport : std::uint8_t {
  automatic,  ///< The first of `local`, `rdma`, `udp` and `tcp` that works.
  rdma,       ///< UD multicast, with RC for credit and repair. With no multicast, RC alone.
  udp,        ///< IP multicast, with TCP for membership and unicast datagrams for credit and repair.
  tcp,        ///< Connections, where multicast does not get through. Subscribers pass packets on in a tree.
  local,      ///< The subscriber maps the publisher's window, read-only.
};

constexpr std::string_view to_string(Transport transport) {
  switch (transport) {
    case Transport::rdma: return "rdma";
    case Transport::udp: return "udp";
    case Transport::tcp: return "tcp";
    case Transport::local: return "local";
    case Transport::automatic: break;
  }
  return "auto";
}

/// How frames travel at one end of a stream.
struct Path {
  Transport transport = Transport::automatic;
  std::string interface{};         ///< Empty for `local`. Rails have commas between.
  std::size_t fragment_bytes = 0;  ///< Payload in one full packet.
  bool staged = false;             ///< GPU payloads pass through pinned host memory.
  /// Copies that Framecast makes of a payload at this end, besides the card's or the socket's own.
  unsigned copies = 0;
  std::string why{};               ///< For people: why this transport, and how the memory is reached.
  bool multicast_blocked = false;  ///< A subscriber tried multicast when it joined, and none arrived.
  bool early = false;              ///< A subscriber has asked for early delivery, and has it.
  /// Each frame is cut into this many parts, which travel side by side. A publisher offers as many.
  unsigned stripes = 1;
  bool sealed = false;  ///< All that goes this way is encrypted and authenticated. `local` never is.
};

}  // namespace framecast
