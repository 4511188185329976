#include "engine/net/address.hpp"

#include <netdb.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::engine {

std::string host_of(const std::string& text) {
  const std::string host = text.substr(0, text.rfind(':'));
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

bool stands_for_this_host(const std::string& text, const Address& found) {
  const std::string host = host_of(text);
  const bool numeric = text.starts_with('[') || host.find_first_not_of("0123456789.") == std::string::npos;
  return found.is_loopback() && !numeric && host.find("localhost") == std::string::npos &&
         host != "ip6-loopback";
}

std::vector<Address> Address::resolve_all(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  std::uint16_t port = 0;
  if (colon == 0 || colon == std::string::npos || !parse_whole(text.substr(colon + 1), port)) {
    fail(ErrorCode::invalid_argument, "{} is not HOST:PORT, with a port up to 65535", quote(text));
  }
  if (text.find(':') != colon && !text.starts_with('['))
    fail(ErrorCode::invalid_argument,
         "{} is not HOST:PORT; an IPv6 address goes in brackets, as in [::1]:7461", quote(text));
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host_of(text).c_str(), nullptr, &hints, &found); error != 0) {
    fail(ErrorCode::unreachable, "cannot find an address for {}: {}", quote(text), gai_strerror(error));
  }
  std::vector<Address> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    const Address address = from(entry->ai_addr).with_port(port);
    const auto place =
        address.is_ipv6() ? addresses.end() : std::ranges::find_if(addresses, &Address::is_ipv6);
    if (std::ranges::count(addresses, address) == 0) addresses.insert(place, address);
  }
  freeaddrinfo(found);

  return addresses;
}

Address Address::from(const sockaddr* native) {
  if (native->sa_family == AF_INET6) {
    sockaddr_in6 six{};
    std::memcpy(&six, native, sizeof six);
    Address address(std::bit_cast<Ip>(six.sin6_addr), ntohs(six.sin6_port));
    address.scope = six.sin6_scope_id;
    return address;
  }
  sockaddr_in four{};
  std::memcpy(&four, native, sizeof four);
  return {ntohl(four.sin_addr.s_addr), ntohs(four.sin_port)};
}

NativeAddress Address::native() const {
  if (is_ipv6()) return {{AF_INET6, htons(port), 0, std::bit_cast<in6_addr>(ip), scope}};
  const sockaddr_in four{AF_INET, htons(port), {htonl(ipv4())}, {}};
  NativeAddress native{.size = sizeof four};
  std::memcpy(&native.storage, &four, sizeof four);
  return native;
}

bool Address::is_ipv6() const {
  constexpr Address kFour;
  return std::memcmp(ip.data(), kFour.ip.data(), 12) != 0;
}

std::uint32_t Address::ipv4() const {
  const auto words = std::bit_cast<std::array<std::uint32_t, 4>>(ip);
  return ntohl(words.back());
}

bool Address::is_loopback() const {
  return is_ipv6() ? ip == std::bit_cast<Ip>(in6addr_loopback) : ipv4() >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

Address Address::with_port(std::uint16_t number) const {
  Address other = *this;
  other.port = number;
  return other;
}

std::string Address::host() const {
  NativeAddress address = native();
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address.get(), address.size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::string Address::text() const {
  return is_ipv6() ? fmt::format("[{}]:{}", host(), port) : fmt::format("{}:{}", host(), port);
}

}  // namespace framecast::engine
