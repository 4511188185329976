#pragma once

#include <sys/socket.h>

#include <string_view>

#include "engine/fail.hpp"
#include "engine/fd.hpp"
#include "engine/fork.hpp"
#include "engine/net/address.hpp"
#include "engine/net/marking.hpp"

namespace framecast::engine {

/// An IPv4 socket that never blocks.
inline Fd open_socket(int type) {
  return Fd(
      close_in_children(check(socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "open a socket")));
}

template <class Value>
bool try_option(const Fd& socket, int level, int option, const Value& value) {
  return setsockopt(socket.get(), level, option, &value, sizeof value) == 0;
}

template <class Value>
void set_option(const Fd& socket, int level, int option, const Value& value, std::string_view action) {
  check(try_option(socket, level, option, value) ? 0 : -1, action);
}

inline int get_option(const Fd& socket, int level, int option) {
  int value = 0;
  socklen_t size = sizeof value;
  check(getsockopt(socket.get(), level, option, &value, &size), "read a socket option");
  return value;
}

inline void mark(const Fd& socket, const Marking& marking) {
  if (marking.traffic_class == 0) return;
  set_option(socket, IPPROTO_IP, IP_TOS, int{marking.traffic_class}, "set the traffic class");
}

inline void bind_to(const Fd& socket, Address address) {
  sockaddr_in native = address.native();
  const std::string action = "bind to " + address.text();
  check(bind(socket.get(), as_sockaddr(native), sizeof native), action);
}

inline Address local_address(const Fd& socket) {
  sockaddr_in native{};
  socklen_t size = sizeof native;
  check(getsockname(socket.get(), as_sockaddr(native), &size), "read a socket's address");
  return Address::from(native);
}

}  // namespace framecast::engine
