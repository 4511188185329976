#pragma once

#include "mcast/link.hpp"

namespace framecast::mcast {

/// Throws `unavailable` if this host cannot have the transport on any interface.
void check_transport(Transport transport);

/// `mtu` lowers the packet size below the interface's; zero leaves it.
std::unique_ptr<SendLink> open_send_link(const LinkSetup& setup, std::size_t mtu);

/// Joins the group and starts to connect.
std::unique_ptr<ReceiveLink> open_receive_link(const LinkSetup& setup, const Endpoint& publisher);

}  // namespace framecast::mcast
