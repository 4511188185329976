#include "pipeline/publish/reachability.hpp"

#include "engine/fail.hpp"
#include "engine/log.hpp"

namespace framecast::pipeline {

void Reachability::add(mcast::TransportSender& sender, Transport transport, bool unicast) {
  const mcast::Endpoint endpoint = sender.endpoint();
  senders_.push_back(&sender);
  endpoints_.push_back({transport, routing_.public_address(transport, endpoint.address),
                        static_cast<std::uint32_t>(endpoint.packet_bytes), unicast, endpoint.readable});
  if (everywhere_) list_alternatives(engine::usable_interfaces());
}

void Reachability::add_lead(mcast::TransportSender& lead, std::uint32_t stripes) {
  leads_.push_back(&lead);
  if (endpoints_.back().transport == Transport::udp) multicasting_ = {senders_.back(), &lead};
  endpoints_.back().stripes = stripes;
  endpoints_.back().lead_port = lead.endpoint().address.port;
}

void Reachability::check_for_double_multicast() {
  const auto serves = [](mcast::TransportSender* sender) { return sender->membership().any_admitted(); };
  if (multicasting_.empty() || !std::ranges::all_of(multicasting_, serves)) return;
  multicasting_.clear();
  engine::log_warning(
      fmt::format("{} is sent twice, as some subscribers cannot have stripes; see their paths for why, or "
                  "publish with one thread",
                  stream_));
}

bool Reachability::follow_sockets(const mcast::LinkSetup& setup) {
  if (setup.interface.address.is_loopback()) return false;
  follows_sockets_ = true;
  interface_ = setup.interface;
  first_address_ = setup.interface.address;
  return everywhere_ =
             setup.transport == Transport::tcp && routing_.interfaces.empty() && !routing_.advertised;
}

std::vector<control::Endpoint> Reachability::endpoints() {
  const std::lock_guard lock(mutex_);
  return endpoints_;
}

std::vector<control::Endpoint> Reachability::locate(const std::vector<engine::Interface>& present) {
  const std::lock_guard lock(mutex_);
  const std::optional<engine::Interface> now =
      follows_sockets_ ? interface_.among(present, first_address_) : std::nullopt;
  if (now && now->address.family() == interface_.address.family() &&
      (now->address != interface_.address || now->index != interface_.index)) {
    move_to_ = now;
    signal_news();
  }
  if (rdma_links_) rdma_links_->check(present);
  if (everywhere_) list_alternatives(present);
  std::vector<control::Endpoint> open = endpoints_;
  std::erase_if(open, [](const control::Endpoint& one) {
    return one.transport == Transport::rdma && one.packet_bytes == 0;
  });
  return open;
}

void Reachability::list_alternatives(const std::vector<engine::Interface>& present) {
  control::Endpoint& tcp = endpoints_.back();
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
  if (!follows_sockets_ || std::ranges::count(answered_, invitation.secret) > 0) return false;
  answered_.push_back(invitation.secret);
  if (answered_.size() > limits::kSubscribers) answered_.pop_front();
  from.marking = interface_.marking;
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
  const std::optional<engine::Interface> card = rdma_links_ ? rdma_links_->install() : std::nullopt;
  const std::lock_guard lock(mutex_);
  if (card) announce_move(*card, "rdma");
  if (const std::optional<engine::Interface> next = std::exchange(move_to_, std::nullopt))
    move_sockets(*next);
  for (const mcast::CallBack& request : std::exchange(calls_, {})) {
    try {
      for (mcast::TransportSender* sender : senders_) sender->call(request, now);
    } catch (const Error& error) {
      engine::log_info(fmt::format("{} cannot call {}: {}", stream_, request.to.text(), error.what()));
    }
  }
}

void Reachability::move_sockets(const engine::Interface& next) {
  try {
    for (mcast::TransportSender* sender : senders_) sender->move_to(next);
    for (mcast::TransportSender* lead : leads_) lead->move_to(next);
  } catch (const Error& error) {  // A new IPv6 address cannot be used for a second or two.
    return engine::log_info(
        fmt::format("{} cannot move to {} yet: {}", stream_, next.address.host(), error.what()));
  }
  interface_ = next;
  announce_move(next, "udp and tcp");
}

void Reachability::announce_move(const engine::Interface& next, std::string_view transports) {
  for (std::size_t at = 0; at < senders_.size(); ++at) {
    control::Endpoint& listed = endpoints_[at];
    const mcast::Endpoint endpoint = senders_[at]->endpoint();
    listed.address = routing_.public_address(listed.transport, endpoint.address);
    listed.readable = endpoint.readable;
    listed.packet_bytes = static_cast<std::uint32_t>(endpoint.packet_bytes);
  }
  engine::log_warning(fmt::format("{} is now published at {} by {}, as {} has changed", stream_,
                                  next.address.host(), transports, next.name));
}

}  // namespace framecast::pipeline
