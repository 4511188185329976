#include "pipeline/publish/network_opener.hpp"

#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "mcast/rdma/window.hpp"
#include "mcast/transports.hpp"
#include "pipeline/publish/rdma_rail.hpp"
#include "pipeline/publish/socket_rail.hpp"

namespace framecast::pipeline {

// Subscribers know only one advertised address, and a rail needs a stripe.
std::vector<Locality> NetworkOpener::localities_for(Transport transport) const {
  const Routing& routing = parts_.runtime.routing();
  std::vector<Locality> rails =
      choose_rails(routing, parts_.setup.device->bus_address(), Direction::send,
                   parts_.runtime.control().address(), transport == Transport::rdma);
  const std::size_t most = routing.advertised ? 1 : control::kMaxRails;
  rails.resize(std::min<std::size_t>({rails.size(), most, stripes_for(transport, rails.size())}));
  return rails;
}

// A fixed range of ports may have been chosen with no room for stripes. On rdma one thread fills a card.
std::uint32_t NetworkOpener::stripes_for(Transport transport, std::size_t rails) const {
  if (partitioned()) return static_cast<std::uint32_t>(parts_.options.partitions);
  const bool wanted = transport == Transport::rdma ? rails > 1 : parts_.runtime.routing().ports.first == 0;
  return wanted || parts_.options.threads != 0
             ? IoThreads::stripes_for(parts_.setup.frame_bytes, parts_.options.threads)
             : 1;
}

std::uint32_t NetworkOpener::stripe_groups() const try {
  const std::size_t interfaces = parts_.runtime.routing().interfaces.size();
  const std::uint32_t count = stripes_for(Transport::rdma, interfaces);
  if (partitioned())
    return 2 *
           mcast::Spread::groups(
               static_cast<std::uint32_t>(std::clamp<std::size_t>(interfaces, 1, control::kMaxRails)), count);
  if (count == 1 || !permits(parts_.options.transport, Transport::rdma)) return 0;
  const std::vector<Locality> rails = localities_for(Transport::rdma);
  if (!rails.front().multicasts || stripes_for(Transport::rdma, rails.size()) == 1) return 0;
  return mcast::Spread::groups(static_cast<std::uint32_t>(rails.size()), count);
} catch (const Error&) {
  return 0;  // The transport will say why it cannot open.
}

Path NetworkOpener::open(Transport transport, const control::Grant& grant,
                         const mcast::MembershipConfig& config, Senders& senders) {
  const bool multicasts = !grant.no_multicast || parts_.options.transport != Transport::automatic;
  if (!multicasts && transport == Transport::udp)
    engine::fail(ErrorCode::unavailable, "the daemon says that the network has no multicast");
  Opening opening{grant, config, senders, localities_for(transport)};
  for (Locality& locality : opening.localities) locality.multicasts = locality.multicasts && multicasts;
  add_rail(transport, opening);
  Path path = transport == Transport::rdma ? add_rdma(opening) : add_multicast_or_tcp(transport, opening);
  for (const std::shared_ptr<Rail>& rail : opening.rails) parts_.reach.follow(rail);
  return path;
}

void NetworkOpener::add_rail(Transport transport, Opening& opening) const {
  const Locality& locality = opening.localities[opening.rails.size()];
  mcast::LinkSetup setup = parts_.setup;
  setup.transport = transport;
  parts_.runtime.place(setup, locality, Direction::send, opening.grant);
  setup.everywhere = parts_.reach.listens_everywhere(setup);
  const auto wake = [&reach = parts_.reach] { reach.signal_news(); };
  if (transport != Transport::rdma) {
    opening.rails.push_back(std::make_shared<SocketRail>(setup, locality.node, wake));
    return;
  }
  setup.unicast = !locality.multicasts;
  setup.window = std::make_shared<mcast::rdma::RegisteredWindow>(setup);
  opening.rails.push_back(std::make_shared<RdmaRail>(setup, locality.node, wake));
}

// The plain sender serves subscribers that cannot have stripes. Whatever the rails or the stripes lack, it
// may do.
Path NetworkOpener::add_multicast_or_tcp(Transport transport, Opening& opening) {
  Rail& first = *opening.rails.front();
  mcast::TransportSender& plain = *opening.senders.emplace_back(mcast::make_sender(
      mcast::open_send_link(first.setup(), parts_.options.mtu), {opening.config}, parts_.dispatcher));
  first.add(plain, std::identity());
  const std::uint32_t count = stripes_for(transport, opening.localities.size());
  std::vector<mcast::TransportSender*> leads;
  for (bool again = count > 1; std::exchange(again, false);) {
    try {
      leads = add_leads(transport, count, plain.endpoint().packet_bytes, opening);
    } catch (const Error& error) {
      again = opening.localities.size() > 1;
      engine::log_warning(fmt::format("{} has no {} by {}: {}", parts_.stream, again ? "rails" : "stripes",
                                      to_string(transport), error.what()));
      opening.localities.resize(1);
      opening.rails.resize(1);
    }
  }
  Path path = plain.path();
  path.stripes = leads.empty() ? 1 : count;
  for (const Locality& rail : std::span(opening.localities).subspan(1))
    path.interface += "," + rail.interface.name;
  parts_.reach.add(plain, transport, false, leads,
                   {0, leads.empty() ? 0 : count, parts_.setup.partition_bytes});
  return path;
}

// It adds them all, or none.
std::vector<mcast::TransportSender*> NetworkOpener::add_leads(Transport transport, std::uint32_t count,
                                                              std::size_t packet_bytes, Opening& opening) {
  const auto rails = static_cast<std::uint32_t>(opening.localities.size());
  const bool rdma = transport == Transport::rdma;
  if (const std::uint32_t groups = (partitioned() ? 2 : 1) * mcast::Spread::groups(rails, count);
      (rdma || (partitioned() && transport == Transport::udp)) && opening.grant.stripe_groups < groups)
    engine::fail(ErrorCode::exhausted, "the daemon has no {} free groups in a row; widen network.groups",
                 groups);
  while (opening.rails.size() < rails) add_rail(transport, opening);
  const std::size_t mtu = rdma ? packet_bytes : parts_.options.mtu;
  const std::size_t threads =
      partitioned() ? IoThreads::stripes_for(parts_.setup.frame_bytes, parts_.options.threads) : count;

  Senders leads;
  std::vector<mcast::StripeSenders*> hubs;
  for (mcast::Spread spread{0, rails}; spread.number < mcast::Spread::count(rails); ++spread.number) {
    auto link =
        mcast::open_send_link(opening.rails[spread.lead_rail()]->setup().for_lead(spread, count), mtu);
    if (transport != Transport::tcp && link->endpoint().packet_bytes != packet_bytes)
      engine::fail(ErrorCode::conflict, "{} has another MTU", link->path().interface);
    std::vector<std::optional<unsigned>> nodes(spread.width());
    for (std::uint32_t stripe = 0; stripe < nodes.size(); ++stripe)
      nodes[stripe] = opening.rails[spread.rail_of(stripe)]->node();
    auto stripes = std::make_unique<mcast::StripeSenders>(
        mcast::Stripe{0, count, parts_.setup.partition_bytes}, opening.config,
        [all = opening.rails, spread, mtu](mcast::Stripe stripe) {
          return mcast::open_send_link(all[spread.rail_of(stripe.number)]->setup().for_stripe(spread, stripe),
                                       mtu);
        },
        std::make_unique<IoThreads::Stripes>(parts_.runtime.threads(), nodes, threads, parts_.wake));
    hubs.push_back(stripes.get());
    leads.push_back(
        mcast::make_lead_sender(std::move(link), {opening.config}, parts_.dispatcher, std::move(stripes)));
  }

  std::vector<mcast::TransportSender*> added;
  for (mcast::Spread spread{0, rails}; spread.number < leads.size(); ++spread.number) {
    added.push_back(opening.senders.emplace_back(std::move(leads[spread.number])).get());
    opening.rails[spread.lead_rail()]->add(*added.back(), [spread, count](const mcast::LinkSetup& setup) {
      return setup.for_lead(spread, count);
    });
    for (std::uint32_t stripe = 0; stripe < count; ++stripe)
      opening.rails[spread.rail_of(stripe)]->add_stripe(*hubs[spread.number], stripe);
  }
  return added;
}

Path NetworkOpener::add_rc(Opening& opening) {
  const auto over_rc = [](mcast::LinkSetup setup) {
    setup.unicast = true;
    setup.readable = setup.window->registration() != nullptr;
    return setup;
  };
  Rail& rail = *opening.rails.front();
  mcast::TransportSender& sender = *opening.senders.emplace_back(mcast::make_sender(
      mcast::open_send_link(over_rc(rail.setup()), parts_.options.mtu), {opening.config}, parts_.dispatcher));
  rail.add(sender, over_rc);
  parts_.reach.add(sender, Transport::rdma, true);
  return sender.path();
}

// One multicasts. The other uses RC, for subscribers that multicast does not reach.
Path NetworkOpener::add_rdma(Opening& opening) {
  std::optional<Path> path;
  std::optional<Error> refusal;
  try {
    if (opening.localities.front().multicasts) path = add_multicast_or_tcp(Transport::rdma, opening);
  } catch (const Error& error) {  // As when the fabric refuses the join.
    if (error.code() != ErrorCode::unavailable) throw;
    refusal = error;
  }
  try {
    const Path unicast = add_rc(opening);
    if (!path) path = unicast;
  } catch (const Error& error) {
    if (!path) throw Error(refusal.value_or(error));
    engine::log_info(fmt::format("{} is not offered over RC: {}", parts_.stream, error.what()));
  }
  if (refusal)
    engine::log_warning(
        fmt::format("{} goes over RC, to each subscriber: {}", parts_.stream, refusal->what()));
  return path.value_or(Path());
}

}  // namespace framecast::pipeline
