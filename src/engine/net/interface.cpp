#include "engine/net/interface.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <fstream>
#include <memory>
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

std::vector<Interface> usable_interfaces() {
  ifaddrs* first = nullptr;
  check(getifaddrs(&first), "list network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  const Fd socket = open_socket(SOCK_DGRAM);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    ifreq request = request_for(entry->ifa_name);
    if ((entry->ifa_flags & IFF_UP) == 0 || ioctl(socket.get(), SIOCGIFMTU, &request) != 0) continue;
    interfaces.push_back(
        {.name = entry->ifa_name,
         .index = static_cast<int>(if_nametoindex(entry->ifa_name)),
         .address = Address::from(*reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)),
         .mtu = static_cast<std::size_t>(request.ifr_mtu),
         .netmask = Address::from(*reinterpret_cast<const sockaddr_in*>(entry->ifa_netmask)).ip});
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
  fail(ErrorCode::unavailable, "no interface {} is up with an IPv4 address; this host has: {}", quote(name),
       choices.empty() ? "none" : choices);
}

Interface interface_towards(Address peer) {
  const Fd socket = open_socket(SOCK_DGRAM);
  sockaddr_in target = peer.native();
  if (connect(socket.get(), as_sockaddr(target), sizeof target) != 0) {
    fail(ErrorCode::unreachable, "no route to {}: {}", peer.host(), error_text());
  }
  const Address source = local_address(socket);
  for (const Interface& interface : usable_interfaces()) {
    if (interface.address.ip == source.ip) return interface;
  }
  fail(ErrorCode::unavailable, "no interface that is up has the address {}; name one", source.host());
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
