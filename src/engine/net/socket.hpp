#pragma once

#include <sys/socket.h>

#include <string_view>

#include "engine/fail.hpp"
#include "engine/fd.hpp"
#include "engine/fork.hpp"
#include "engine/net/interface.hpp"

namespace framecast::engine {

/// One that never blocks.
inline Fd open_socket(int type, int family = AF_INET) {
  return Fd(
      close_in_children(check(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "open a socket")));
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

inline void mark(const Fd& socket, const Interface& interface) {
  const int traffic_class = interface.marking.traffic_class;
  if (traffic_class == 0) return;
  const bool six = interface.address.is_ipv6();
  set_option(socket, six ? int{IPPROTO_IPV6} : IPPROTO_IP, six ? IPV6_TCLASS : IP_TOS, traffic_class,
             "set the traffic class");
}

/// Returns false, with `errno` set, if it cannot.
inline bool try_bind(const Fd& socket, Address address) {
  NativeAddress native = address.native();
  return bind(socket.get(), native.get(), native.size) == 0;
}

inline void bind_to(const Fd& socket, Address address) {
  const std::string action = "bind to " + address.text();
  check(try_bind(socket, address) ? 0 : -1, action);
}

/// Returns false, with `errno` set, unless it has connected or is doing so.
inline bool try_connect(const Fd& socket, Address address) {
  NativeAddress native = address.native();
  return connect(socket.get(), native.get(), native.size) == 0 || errno == EINPROGRESS;
}

/// A socket on the first free one of the interface's ports. `open` makes one, and `take` binds it to an
/// address, or sets `errno` and returns false.
template <class Open, class Take>
Fd on_free_port(const Interface& interface, Open open, Take take) {
  const auto [first, last] = interface.ports;
  for (unsigned port = first; port <= last; ++port) {
    const Address address = interface.address.with_port(static_cast<std::uint16_t>(port));
    Fd socket = open();
    if (take(socket, address)) return socket;
    if (const int error = errno; error != EADDRINUSE || port == 0)
      fail(ErrorCode::system, "cannot bind to {}: {}", address.text(), error_text(error));
  }
  fail(ErrorCode::exhausted, "the ports {}-{} of {} are all in use; widen FRAMECAST_PORTS or --ports", first,
       last, interface.address.is_any() ? "this host" : interface.address.host());
}

inline Address local_address(const Fd& socket) {
  NativeAddress native;
  check(getsockname(socket.get(), native.get(), &native.size), "read a socket's address");
  return Address::from(native.get());
}

}  // namespace framecast::engine
