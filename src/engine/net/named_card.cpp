#include "engine/net/named_card.hpp"

#include <cstring>
#include <fstream>

#include "engine/log.hpp"
#include "engine/net/socket.hpp"

namespace framecast::engine {
namespace {

constexpr std::uint16_t kDiscardPort = 9;

// The other card by which the route to a peer on this card's subnet leaves.
std::optional<Interface> rival_of(const Interface& card, Address peer) try {
  if (card.address.is_any() || peer.is_loopback() || !card.on_subnet(peer)) return std::nullopt;
  Interface routed = interface_towards(peer);
  if (routed.index == card.index || routed.address.ip == peer.ip) return std::nullopt;
  return routed;
} catch (const Error&) {
  return std::nullopt;
}

bool filters_strictly(const Interface& card) {
  const auto setting = [](const std::string& name) {
    int value = 0;
    std::ifstream("/proc/sys/net/ipv4/conf/" + name + "/rp_filter") >> value;
    return value;
  };
  return std::max(setting("all"), setting(card.name)) == 1;
}

void warn(const Interface& card, const Interface& rival, Address peer) {
  log_warning(
      fmt::format("TCP with {} goes by {}, and not {}, as both are on one subnet; set the sysctls "
                  "net.ipv4.conf.all.arp_ignore=1, arp_announce=2 and rp_filter=2",
                  peer.host(), rival.name, card.name));
}

// The datagram matters only for the ARP request before it, from which the peer learns this card's address.
void greet(const Interface& card, Address peer) {
  const Fd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (try_option(socket, IPPROTO_IP, IP_UNICAST_IF, htonl(static_cast<std::uint32_t>(card.index))) &&
      try_bind(socket, card.address) && try_connect(socket, peer.with_port(kDiscardPort))) {
    send(socket.get(), "", 0, 0);
  }
}

// Of the connection's first packet. Zero if it is not known.
int arrival_index(const Fd& socket) {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(in_pktinfo))> control{};
  socklen_t size = control.size();
  in_pktinfo info{};
  if (try_option(socket, IPPROTO_IP, IP_PKTINFO, 1) &&
      getsockopt(socket.get(), IPPROTO_IP, IP_PKTOPTIONS, control.data(), &size) == 0) {
    std::memcpy(&info, &control[CMSG_LEN(0)], sizeof info);
  }
  return info.ipi_ifindex;
}

}  // namespace

// The rival asks first, in its own name. Or it would ask in this card's, for the connection's first packet.
void attract(const Interface& card, Address peer) {
  const std::optional<Interface> rival = peer.is_ipv6() ? std::nullopt : rival_of(card, peer);
  if (!rival) return;
  if (filters_strictly(card)) return warn(card, *rival, peer);
  greet(*rival, peer);
  greet(card, peer);
}

// IPv6 answers for an address only on its own card.
void keep_to(const Interface& card, const Fd& socket, Address peer) {
  const std::optional<Interface> rival = rival_of(card, peer);
  if (!rival) return;
  const bool heard_there = peer.is_ipv6() || arrival_index(socket) == card.index;
  if (!heard_there || !try_option(socket, SOL_SOCKET, SO_BINDTOIFINDEX, card.index)) warn(card, *rival, peer);
}

}  // namespace framecast::engine
