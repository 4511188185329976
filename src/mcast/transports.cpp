#include "mcast/transports.hpp"

#include "engine/verbs/cm.hpp"
#include "mcast/rdma/rdma.hpp"
#include "mcast/tcp/tcp.hpp"
#include "mcast/udp/udp.hpp"

namespace framecast::mcast {
namespace {

void check_strictness(const LinkSetup& setup, const Path& path) {
  if (setup.require_gpu_direct && path.staged) {
    engine::fail(ErrorCode::unavailable, "GPUDirect is required, but on {} payloads would be {}",
                 to_string(path.transport), path.why);
  }
}

}  // namespace

LinkSetup LinkSetup::for_lead(std::uint32_t count) const {
  if (group.port + count >= UINT16_MAX)
    engine::fail(ErrorCode::unavailable, "{} stripes need as many ports after the groups' {}", count,
                 group.port);
  LinkSetup lead = *this;
  lead.stripes = count;
  lead.group = group.with_port(static_cast<std::uint16_t>(group.port + 1));
  return lead;
}

LinkSetup LinkSetup::for_stripe(Stripe stripe) const {
  LinkSetup part = *this;
  part.frame_bytes = stripe.largest_part(static_cast<std::uint32_t>(frame_bytes));
  part.control_bytes = 0;
  part.group = group.with_port(static_cast<std::uint16_t>(group.port + 2 + stripe.number));
  return part;
}

void check_transport(Transport transport) {
  if (transport == Transport::rdma) engine::verbs::CmChannel();
}

std::unique_ptr<SendLink> open_send_link(const LinkSetup& setup, std::size_t mtu) {
  const std::size_t limit = mtu == 0 ? SIZE_MAX : mtu;
  auto link = setup.transport == Transport::rdma && !setup.unicast ? rdma::open_send_link(setup, limit)
              : setup.transport == Transport::udp                  ? udp::open_send_link(setup, limit)
                                                                   : tcp::open_send_link(setup);
  check_strictness(setup, link->path());
  return link;
}

std::unique_ptr<ReceiveLink> open_receive_link(const LinkSetup& setup, const Endpoint& publisher) {
  auto link = setup.transport == Transport::rdma && !setup.unicast ? rdma::open_receive_link(setup, publisher)
              : setup.transport == Transport::udp                  ? udp::open_receive_link(setup, publisher)
                                                                   : tcp::open_receive_link(setup, publisher);
  check_strictness(setup, link->path());
  return link;
}

}  // namespace framecast::mcast
