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

// On udp they have the ports after the stream's. On rdma, which has no ports, the groups after its pair.
// Partitions have groups on both, in pairs as the stream's are, since a switch does not tell ports apart.
engine::Address group_for_stripes(const LinkSetup& setup, std::uint32_t number) {
  const bool rdma = setup.transport == Transport::rdma;
  const bool partitions = setup.partition_bytes != 0;
  engine::Address group =
      setup.group.with_port(rdma ? 0 : static_cast<std::uint16_t>(setup.group.port + 1 + number));
  if (!rdma && !partitions) return group;
  const engine::Address later(group.ipv4() + 2 + (partitions ? 2 : 1) * number, 0);
  if (rdma) return later;
  std::ranges::copy(std::span(later.ip).last(4),
                    group.ip.end() - 4);  // An IPv6 group ends in the same bytes.
  return group;
}

}  // namespace

LinkSetup LinkSetup::for_lead(Spread spread, std::uint32_t count) const {
  if (const std::uint32_t ports = Spread::groups(spread.rails, count); group.port + ports > UINT16_MAX)
    engine::fail(ErrorCode::unavailable, "{} stripes need {} ports after the groups' {}", count, ports,
                 group.port);
  LinkSetup lead = *this;
  lead.stripes = count;
  lead.group = group_for_stripes(*this, spread.lead_group(count));
  return lead;
}

LinkSetup LinkSetup::for_stripe(Spread spread, Stripe which) const {
  LinkSetup part = *this;
  part.stripe = which;
  part.frame_bytes = which.largest_part(static_cast<std::uint32_t>(frame_bytes));
  part.control_bytes = 0;
  part.group = group_for_stripes(*this, spread.lead_group(which.count) + 1 + which.number);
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
