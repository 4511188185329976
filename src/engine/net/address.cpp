#include "engine/net/address.hpp"

#include <arpa/inet.h>
#include <netdb.h>

#include <array>

#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::engine {

Address Address::resolve(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  std::uint16_t port = 0;
  if (colon == 0 || colon == std::string::npos || !parse_whole(text.substr(colon + 1), port)) {
    fail(ErrorCode::invalid_argument, "{} is not HOST:PORT, with a port up to 65535", quote(text));
  }
  addrinfo hints{};
  hints.ai_family = AF_INET;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(text.substr(0, colon).c_str(), nullptr, &hints, &found); error != 0) {
    fail(ErrorCode::unreachable, "cannot find an IPv4 address for {}: {}", quote(text), gai_strerror(error));
  }
  const Address address = from(*reinterpret_cast<const sockaddr_in*>(found->ai_addr));
  freeaddrinfo(found);
  return {address.ip, port};
}

Address Address::from(const sockaddr_in& native) {
  return {ntohl(native.sin_addr.s_addr), ntohs(native.sin_port)};
}

sockaddr_in Address::native() const {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(ip)}, .sin_zero = {}};
}

std::string Address::host() const {
  const in_addr address = native().sin_addr;
  std::array<char, INET_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET, &address, text.data(), text.size());
}

std::string Address::text() const {
  return fmt::format("{}:{}", host(), port);
}

}  // namespace framecast::engine
