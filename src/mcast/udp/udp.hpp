#pragma once

#include "mcast/link.hpp"

/// IP multicast. TCP carries membership, markers and the end; credit, gap reports and repairs are unicast
/// datagrams, because one lost TCP segment can cost 200 ms.
namespace framecast::mcast::udp {

std::unique_ptr<SendLink> open_send_link(const LinkSetup& setup, std::size_t mtu);
std::unique_ptr<ReceiveLink> open_receive_link(const LinkSetup& setup, const Endpoint& publisher);
/// For a subscriber that is short of descriptors. Messages then go by datagram too.
std::unique_ptr<ReceiveLink> open_shared_link(const LinkSetup& setup, const Endpoint& publisher);

}  // namespace framecast::mcast::udp
