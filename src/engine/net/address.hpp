#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <string>

namespace framecast::engine {

/// An IPv4 address and a port, both in host byte order.
struct Address {
  std::uint32_t ip = 0;
  std::uint16_t port = 0;

  /// Parses HOST:PORT, and looks HOST up if it is a name. Throws.
  static Address resolve(const std::string& text);
  static Address from(const sockaddr_in& native);

  [[nodiscard]] sockaddr_in native() const;
  [[nodiscard]] bool is_loopback() const { return ip >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET; }
  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::string text() const;

  bool operator==(const Address&) const = default;
};

inline sockaddr* as_sockaddr(sockaddr_in& address) {
  return reinterpret_cast<sockaddr*>(&address);
}

}  // namespace framecast::engine
