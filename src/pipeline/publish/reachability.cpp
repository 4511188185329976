#include "pipeline/publish/reachability.hpp"

#include "engine/fail.hpp"
#include "engine/log.hpp"

namespace framecast::pipeline {

bool Reachability::listens_everywhere(const mcast::LinkSetup& setup) const {
  return setup.transport == Transport::tcp && !setup.interface.address.is_loopback() &&
         routing_.interfaces.empty() && !routing_.advertised;
}

void Reachability::add(mcast::TransportSender& sender, Transport transport, bool unicast,
                       std::vector<mcast::TransportSender*> leads, mcast::Stripe stripe) {
  control::Endpoint endpoint{.transport = transport,
                             .unicast = unicast,
                             .stripes = stripe.count,
                             .sealed = sealed_,
                             .partition_bytes = stripe.length};
  endpoint.rails.resize(leads.empty() ? 0 : leads.size() - 1);
  refresh(listed_.emplace_back(Listed{&sender, std::move(leads), std::move(endpoint)}));
}

void Reachability::follow(std::shared_ptr<Rail> rail) {
  const mcast::LinkSetup setup = rails_.emplace_back(std::move(rail))->setup();
  if (setup.transport == Transport::rdma) {
    follows_card_ = true;
  } else if (!setup.interface.address.is_loopback()) {
    socket_marking_ = setup.interface.marking;
  }
  everywhere_ = everywhere_ || setup.everywhere;
  if (everywhere_) list_alternatives(engine::usable_interfaces());
}

// While any lead has a link, the senders that have none keep their places in the list.
void Reachability::refresh(Listed& listed) const {
  control::Endpoint& endpoint = listed.endpoint;
  bool any_lead = false;
  for (std::size_t spread = 0; spread < listed.leads.size(); ++spread) {
    const mcast::Endpoint lead = listed.leads[spread]->endpoint();
    if (lead.packet_bytes == 0) continue;
    any_lead = true;
    if (spread == 0) endpoint.lead_port = lead.address.port;
    if (spread > 0) endpoint.rails[spread - 1] = lead.address;
  }
  const mcast::Endpoint own = listed.sender->endpoint();
  if (own.packet_bytes == 0 && any_lead) return;
  endpoint.address = routing_.public_address(endpoint.transport, own.address);
  endpoint.readable = own.readable;
  endpoint.packet_bytes = static_cast<std::uint32_t>(own.packet_bytes);
}

void Reachability::check_for_double_multicast() {
  const auto serves = [](mcast::TransportSender* sender) { return sender->membership().any_admitted(); };
  for (const Listed& listed : listed_) {
    if (warned_ || listed.endpoint.transport == Transport::tcp ||
        std::ranges::count_if(listed.leads, serves) + (serves(listed.sender) ? 1 : 0) < 2)
      continue;
    warned_ = true;
    engine::log_warning(fmt::format(
        "{} is sent twice, as some subscribers cannot have stripes{}; see their paths for why, or "
        "publish with one thread",
        stream_, listed.leads.size() > 1 ? ", or lack a rail" : ""));
  }
}

std::vector<control::Endpoint> Reachability::endpoints() {
  const std::lock_guard lock(mutex_);
  std::vector<control::Endpoint> all(listed_.size());
  std::ranges::transform(listed_, all.begin(), &Listed::endpoint);
  return all;
}

std::vector<control::Endpoint> Reachability::locate(const std::vector<engine::Interface>& present) {
  for (const std::shared_ptr<Rail>& rail : rails_) rail->check(present);
  if (everywhere_) {
    const std::lock_guard lock(mutex_);
    list_alternatives(present);
  }
  std::vector<control::Endpoint> open = endpoints();
  std::erase_if(open, [](const control::Endpoint& one) {
    return one.transport == Transport::rdma && one.packet_bytes == 0;
  });
  return open;
}

void Reachability::list_alternatives(const std::vector<engine::Interface>& present) {
  control::Endpoint& tcp = listed_.back().endpoint;
  if (tcp.transport != Transport::tcp) return;
  tcp.alternatives.clear();
  for (const engine::Interface& one : present) {
    if (one.address.is_loopback() || one.address.ip == tcp.address.ip) continue;
    if (tcp.alternatives.size() < control::kMaxAlternatives)
      tcp.alternatives.push_back(one.address.with_port(tcp.address.port));
  }
}

// A subscriber must not make it call a service that only this host can reach.
bool Reachability::invite(const control::Invitation& invitation) try {
  const engine::Address to = invitation.address;
  if (to.is_loopback() || to.is_any() || to.is_multicast() || to.is_link_local()) return false;
  engine::Interface from = choose_locality(routing_, "", Direction::receive, to, false).interface;
  const std::lock_guard lock(mutex_);
  if (!socket_marking_ || std::ranges::count(answered_, invitation.secret) > 0) return false;
  answered_.push_back(invitation.secret);
  if (answered_.size() > limits::kSubscribers) answered_.pop_front();
  from.marking = *socket_marking_;
  calls_.push_back({from, to, invitation.secret});
  signal_news();
  return true;
} catch (const Error& error) {
  engine::log_info(fmt::format("{} cannot call a subscriber: {}", stream_, error.what()));
  return false;
}

void Reachability::signal_news() {
  news_ = true;
  wake_();
}

void Reachability::act_on_news(Time now) {
  news_ = false;
  bool moved = false;
  for (const std::shared_ptr<Rail>& rail : rails_) {
    if (!rail->install()) continue;
    moved = true;
    const mcast::LinkSetup setup = rail->setup();
    engine::log_warning(fmt::format("{} is now published at {} by {}, as {} has changed", stream_,
                                    setup.interface.address.host(), to_string(setup.transport),
                                    setup.interface.name));
  }
  const std::lock_guard lock(mutex_);
  for (Listed& listed : std::span(listed_).first(moved ? listed_.size() : 0)) refresh(listed);
  for (const mcast::CallBack& request : std::exchange(calls_, {})) {
    try {
      for (const Listed& listed : listed_) listed.sender->call(request, now);
    } catch (const Error& error) {
      engine::log_info(fmt::format("{} cannot call {}: {}", stream_, request.to.text(), error.what()));
    }
  }
}

}  // namespace framecast::pipeline
