#pragma once

#include "mcast/link.hpp"

/// IP multicast. TCP carries membership and the end; credit, gap reports and repairs are unicast datagrams,
/// because one lost TCP segment can cost 200 ms.
namespace framecast::mcast::udp {

std::unique_ptr<SendLink> open_send_link(const LinkSetup& setup, std::size_t mtu);
std::unique_ptr<ReceiveLink> open_receive_link(const LinkSetup& setup, const Endpoint& publisher);

/// `host_copies` is what this end needs for host memory; a GPU adds one.
inline Path describe(const LinkSetup& setup, const Layout& layout, unsigned host_copies) {
  const bool staged = !setup.device->cpu_accessible();
  return {.transport = Transport::udp,
          .interface = setup.interface.name,
          .fragment_bytes = layout.fragment_bytes,
          .staged = staged,
          .copies = host_copies + (staged ? 1 : 0),
          .why = staged ? "staged through pinned memory, as sockets cannot reach a GPU" : "host memory"};
}

}  // namespace framecast::mcast::udp
