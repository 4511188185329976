#pragma once

#include <netinet/in.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace framecast::engine {

/// A socket address of either family, as system calls take and give it.
struct NativeAddress {
  sockaddr_in6 storage{};
  socklen_t size = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

/// An IP address and a port. The default is IPv4's 0.0.0.0.
struct Address {
  using Ip = std::array<std::uint8_t, 16>;

  Ip ip{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};  ///< As IPv6 writes it, where IPv4 is ::ffff:a.b.c.d.
  std::uint16_t port = 0;
  std::uint32_t scope = 0;  ///< The interface of a link-local address.

  constexpr Address() = default;
  constexpr Address(const Ip& bytes, std::uint16_t number) : ip(bytes), port(number) {}
  /// 10.0.0.1 is 0x0A000001.
  constexpr Address(std::uint32_t ipv4, std::uint16_t number) : port(number) {
    for (std::size_t at = ip.size(); at > 12; ipv4 >>= 8U) ip[--at] = static_cast<std::uint8_t>(ipv4);
  }

  /// Parses HOST:PORT, where HOST is a name, an IPv4 address or an IPv6 one in brackets. Gives all of its
  /// addresses, those of IPv4 first. Throws.
  static std::vector<Address> resolve_all(const std::string& text);
  static Address resolve(const std::string& text) { return resolve_all(text).front(); }
  static Address from(const sockaddr* native);

  [[nodiscard]] NativeAddress native() const;
  [[nodiscard]] bool is_ipv6() const;
  [[nodiscard]] int family() const { return is_ipv6() ? AF_INET6 : AF_INET; }
  [[nodiscard]] std::uint32_t ipv4() const;
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] bool is_multicast() const { return is_ipv6() ? ip[0] == 0xff : IN_MULTICAST(ipv4()); }
  [[nodiscard]] bool is_link_local() const { return ip[0] == 0xfe && (ip[1] & 0xc0U) == 0x80; }
  [[nodiscard]] bool is_any() const { return ip == Ip{} || ip == Address().ip; }
  [[nodiscard]] Address with_port(std::uint16_t number) const;
  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::string text() const;

  bool operator==(const Address&) const = default;
};

/// HOST, without any brackets, of HOST:PORT.
std::string host_of(const std::string& text);

/// Whether HOST:PORT names this host as others would, and yet `found` is loopback, as Debian's /etc/hosts has
/// it.
bool stands_for_this_host(const std::string& text, const Address& found);

}  // namespace framecast::engine
