#include "engine/net/interface.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <tuple>
#include <vector>

#include "engine/fail.hpp"
#include "engine/net/socket.hpp"

namespace framecast::engine {
namespace {

ifreq request_for(const std::string& name) {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  return request;
}

}  // namespace

bool Interface::on_subnet(Address other) const {
  for (std::size_t at = 0; at < netmask.size(); ++at) {
    if (((address.ip[at] ^ other.ip[at]) & netmask[at]) != 0) return false;
  }
  return address.family() == other.family();
}

Interface Interface::at_port(std::uint16_t port) const {
  Interface other = *this;
  other.ports = {port, port};
  return other;
}

std::optional<Interface> Interface::among(const std::vector<Interface>& present, Address peer) const {
  const auto merit = [&](const Interface& one) {
    return std::tuple(one.name == name, one.on_subnet(peer), one.address.family() == peer.family(),
                      one.address == address);
  };
  const auto best = std::ranges::max_element(present, {}, merit);
  if (best == present.end() || best->name != name) return std::nullopt;
  Interface now = *this;
  now.index = best->index;
  now.address = best->address;
  now.netmask = best->netmask;
  return now;
}

std::vector<Interface> usable_interfaces() {
  ifaddrs* first = nullptr;
  check(getifaddrs(&first), "list network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  const Fd socket = open_socket(SOCK_DGRAM);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || Address::from(entry->ifa_addr).is_link_local()) continue;
    ifreq request = request_for(entry->ifa_name);
    if ((entry->ifa_flags & IFF_UP) == 0 || ioctl(socket.get(), SIOCGIFMTU, &request) != 0) continue;
    interfaces.push_back({.name = entry->ifa_name,
                          .index = static_cast<int>(if_nametoindex(entry->ifa_name)),
                          .address = Address::from(entry->ifa_addr),
                          .mtu = static_cast<std::size_t>(request.ifr_mtu),
                          .netmask = Address::from(entry->ifa_netmask).ip});
  }
  return interfaces;
}

Interface interface_named(const std::string& name) {
  std::string choices;
  for (const Interface& interface : usable_interfaces()) {
    if (interface.name == name) return interface;
    choices +=
        fmt::format("{}{} ({})", choices.empty() ? "" : ", ", interface.name, interface.address.host());
  }
  fail(ErrorCode::unavailable, "no interface {} is up with an IP address; this host has: {}", quote(name),
       choices.empty() ? "none" : choices);
}

Interface interface_towards(Address peer) {
  const Fd socket = open_socket(SOCK_DGRAM, peer.family());
  if (!try_connect(socket, peer)) {
    const std::string why = error_text();
    fail(ErrorCode::unreachable, "no route to {}: {}", peer.host(), why);
  }
  const Address source = local_address(socket);
  for (const Interface& interface : usable_interfaces()) {
    if (source.is_link_local() ? std::cmp_equal(interface.index, source.scope)
                               : interface.address.ip == source.ip)
      return interface;
  }
  fail(ErrorCode::unavailable, "no interface that is up has the address {}; name one", source.host());
}

std::optional<Interface> outward_interface() try {
  constexpr Address kFarAway(0xCB007101,
                             9);  // Reserved for documentation, so only a default route leads there.
  return interface_towards(kFarAway);
} catch (const Error&) {
  const std::vector<Interface> all = usable_interfaces();
  const auto found =
      std::ranges::find_if(all, [](const Interface& one) { return !one.address.is_loopback(); });
  return found != all.end() ? std::optional(*found) : std::nullopt;
}

void enter_private_network() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  bool entered = unshare(CLONE_NEWNET) == 0;
  if (!entered && unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0) {
    entered = true;
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << fmt::format("{0} {0} 1", user);
    std::ofstream("/proc/self/gid_map") << fmt::format("{0} {0} 1", group);
  }
  ifreq request = request_for("lo");
  request.ifr_flags = IFF_UP;
  if (!entered || ioctl(open_socket(SOCK_DGRAM).get(), SIOCSIFFLAGS, &request) != 0) {
    fail(ErrorCode::unavailable,
         "cannot make a private network namespace; run as root, or allow unprivileged user namespaces");
  }
}

}  // namespace framecast::engine
