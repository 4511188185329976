#include "engine/net/named_card.hpp"

#include <linux/rtnetlink.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <fstream>

#include "engine/log.hpp"
#include "engine/net/socket.hpp"

namespace framecast::engine {
namespace {

constexpr std::uint16_t kDiscardPort = 9;

// The interface by which packets from this address leave. Only netlink heeds the rules that choose by source.
int route_index(Address from, Address to) {
  struct Attribute {
    rtattr header;
    Address::Ip ip;
  };
  const auto attribute = [](std::uint16_t type, Address address) {
    if (!address.is_ipv6()) std::ranges::rotate(address.ip, address.ip.end() - sizeof(in_addr));
    return Attribute{{sizeof(Attribute), type}, address.ip};
  };
  const auto bits = static_cast<std::uint8_t>(to.is_ipv6() ? 128 : 32);
  struct {
    nlmsghdr header;
    rtmsg route;
    std::array<Attribute, 2> ends;
  } request{{sizeof request, RTM_GETROUTE, NLM_F_REQUEST, 0, 0},
            {static_cast<std::uint8_t>(to.family()), bits, bits, 0, 0, 0, 0, 0, 0},
            {attribute(RTA_DST, to), attribute(RTA_SRC, from)}};
  const Fd socket(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
  alignas(nlmsghdr) std::array<char, 1024> reply{};
  send(socket.get(), &request, sizeof request, 0);
  const ssize_t size = recv(socket.get(), reply.data(), reply.size(), 0);
  if (reinterpret_cast<const nlmsghdr*>(reply.data())->nlmsg_type != RTM_NEWROUTE) return 0;
  for (std::size_t at = NLMSG_SPACE(sizeof(rtmsg)); std::cmp_less_equal(at + RTA_SPACE(sizeof(int)), size);) {
    const auto* field = reinterpret_cast<const rtattr*>(&reply[at]);
    if (field->rta_type == RTA_OIF) return *reinterpret_cast<const int*>(field + 1);
    at += RTA_ALIGN(field->rta_len);
  }
  return 0;
}

// The other card by which packets from this one's address leave, for a peer on its subnet.
std::optional<Interface> rival_of(const Interface& card, Address peer) try {
  if (card.address.is_any() || peer.is_loopback() || !card.on_subnet(peer)) return std::nullopt;
  const int index = route_index(card.address, peer);
  for (const Interface& other : index == card.index ? std::vector<Interface>() : usable_interfaces()) {
    if (other.index == index && other.on_subnet(peer)) return other;
  }
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

void warn(const Interface& card, const Interface& rival, Address peer) {
  static std::atomic<bool> warned = false;
  if (warned.exchange(true)) return;
  log_warning(
      fmt::format("TCP with {} goes by {}, and not {}, as both are on one subnet; add a rule and a route for "
                  "packets from {}, and set arp_filter to 1",
                  peer.host(), rival.name, card.name, card.address.host()));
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

bool filters_strictly(const Interface& card) {
  const auto setting = [](const std::string& name) {
    int value = 0;
    std::ifstream("/proc/sys/net/ipv4/conf/" + name + "/rp_filter") >> value;
    return value;
  };
  return std::max(setting("all"), setting(card.name)) == 1;
}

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
