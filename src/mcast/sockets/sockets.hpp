#pragma once

#include "engine/net/framed.hpp"
#include "engine/net/tcp.hpp"
#include "mcast/link.hpp"

/// What `udp` and `tcp` have in common.
namespace framecast::mcast::sockets {

/// `host_copies` is what this end needs for host memory; a GPU adds one.
inline Path describe(const LinkSetup& setup, const Layout& layout, unsigned host_copies) {
  const bool staged = !setup.device->cpu_accessible();
  return {.transport = setup.transport,
          .interface = setup.interface.name,
          .fragment_bytes = layout.fragment_bytes,
          .staged = staged,
          .copies = host_copies + (staged ? 1 : 0),
          .why = staged ? "staged through pinned memory, as sockets cannot reach a GPU" : "host memory",
          .stripes = std::max(layout.stripes, 1U),
          .sealed = setup.keys != nullptr};
}

/// For the connection that carries a subscriber's messages.
inline engine::FramedConnection::Setup for_messages(engine::Poller& poller, std::uint64_t tag,
                                                    engine::Association::Terms sealing) {
  return {poller, tag, kMaxMessageBytes, predates_checksums, false, std::move(sealing)};
}

inline Hangup hangup_of(const engine::FramedConnection& connection) {
  return mcast::hangup_of(connection.ending().refused, connection.ending().cut_off);
}

inline void report_hangup(const engine::FramedConnection& connection, Receiver& receiver) {
  receiver.session().on_close(connection.fault(), hangup_of(connection));
}

/// Puts one on the same port of the interface's address in place of a TCP listener, also in the poller.
inline void move_listener(std::unique_ptr<engine::StreamListener>& listener,
                          const engine::Interface& interface, engine::Poller& poller, std::uint64_t tag) {
  const engine::Address old = listener->address();
  if (old.ip == interface.address.ip) return;
  std::unique_ptr<engine::StreamListener> moved = engine::listen_tcp(interface.at_port(old.port));
  poller.remove(listener->fd());
  listener = std::move(moved);
  poller.add(listener->fd(), tag);
}

/// A publisher has only its listeners until somebody calls, so that a process can have hundreds. Ports of a
/// fixed range are taken at once, as they may be gone by then.
inline bool opens_at_once(const LinkSetup& setup) {
  return setup.unicast || setup.interface.ports.first != 0;
}

inline constexpr std::size_t kMaxBatchPackets = 512;

inline SendQueue::Shape shape_for(const LinkSetup& setup, const Layout& layout) {
  constexpr std::size_t kBatchBytes = 2U << 20U;
  constexpr std::size_t kStagedBatches = 4;
  const bool staged = !setup.device->cpu_accessible() && layout.stripes == 0;
  return {std::min(kBatchBytes / layout.packet_bytes(), kMaxBatchPackets), staged ? kStagedBatches : 1,
          staged, layout.stripes == 0};
}

}  // namespace framecast::mcast::sockets
