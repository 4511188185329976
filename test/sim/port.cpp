#include "sim/hosts.hpp"

namespace framecast::test::sim {

using namespace mcast;

namespace {

Layout layout_of(const Scenario& scenario, bool striped, std::optional<Stripe> stripe) {
  Layout layout = scenario.layout;
  if (striped && !stripe) layout.stripes = scenario.stripes;
  if (!stripe) return layout;
  layout.frame_bytes = stripe->largest_part(layout.frame_bytes);
  layout.control_bytes = 0;
  return layout;
}

}  // namespace

Port::Port(Run& owner, bool reliable, StripeHub* hub, std::optional<Stripe> its_stripe)
    : run(owner),
      world(owner.world),
      stripe(its_stripe),
      layout(layout_of(world.scenario, hub != nullptr, stripe)),
      group((hub != nullptr ? 1 : 0) + (stripe ? 1 + stripe->number : 0)),
      sender({{run.identity(), 0, layout, {.slots = world.scenario.slots}},
              !reliable && hub == nullptr,
              reliable,
              world.scenario.first_packet,
              hub,
              stripe,
              reliable},
             stripe ? roll : run.dispatcher, *this),
      drop_(world.scenario.drop_once) {
  if (reliable && world.scenario.tree)
    ring_.emplace(std::ranges::max(world.scenario.subscribers, {}, &SimSubscriber::ring_entries).ring_entries,
                  layout.packet_bytes());
}

StripedPorts::StripedPorts(Run& owner, bool reliable) : lead(owner, reliable, this) {
  owner.ports.push_back(&lead);
  for (Stripe stripe = owner.world.scenario.first_stripe(); stripe.number < stripe.count; ++stripe.number)
    owner.ports.push_back(&stripes.emplace_back(owner, reliable, this, stripe));
}

void StripedPorts::wake_lead() {
  lead.run.woken = true;
}

PeerId Port::accept(End& caller) {
  peers_[++last_peer_] = &caller;
  run.post([this, peer = last_peer_] { sender.on_connect(peer, world.now); });
  return last_peer_;
}

void Port::hang_up(PeerId peer, Hangup hangup) {
  run.post([this, peer, hangup] {
    fed_.erase(peer);
    if (peers_.erase(peer) > 0) sender.on_close(peer, "closed", hangup);
  });
}

void Port::crash() {
  for (const auto& [peer, caller] : peers_)
    caller->down.send([to = caller] { to->on_close(Hangup::closed); });
}

bool Port::connected(PeerId peer) const {
  return !run.dead && peers_.contains(peer);
}

bool Port::tell(PeerId peer, ConstBytes message) {
  End* to = peers_.at(peer);
  run.result.wire_bytes += message.size();
  to->down.send([to, bytes = Packet(message.begin(), message.end())] { to->on_message(bytes); });
  return true;
}

void Port::close(PeerId peer) {
  End* to = peers_.at(peer);
  to->down.send([to] { to->on_close(Hangup::closed); });
  world.at(world.now + world.up_to(1ms), [this, peer] { hang_up(peer, Hangup::closed); });
}

// A queue pair gives up by itself.
std::optional<Duration> Port::unanswered(PeerId peer) const {
  const SimSubscriber& plan = peers_.at(peer)->reader.plan;
  return peers_.at(peer)->reads ? std::nullopt
                                : std::optional(world.age_of(Outage::Kind::partition, plan.outages));
}

void Port::feed(PeerId peer, std::optional<std::uint32_t> next_packet) {
  End& to = *peers_.at(peer);
  fed_.erase(peer);
  if (next_packet)
    fed_[peer] = std::make_shared<Outlet>(run, run.egress, nullptr, to, to.packets, *next_packet);
}

HostAddress Port::host_of(PeerId peer) const {
  return std::bit_cast<HostAddress>(std::array{peers_.at(peer)->reader.host(), std::uint64_t{0}});
}

Duration Port::transmit(PacketBatch& batch) {
  std::size_t index = 0;
  for (const PacketBatch::Packet& sent : batch.packets()) {
    const ConstBytes header = batch.header(index++);
    const auto packet = std::make_shared<Packet>(header.begin(), header.end());
    packet->resize(header.size() + sent.bytes);
    const bool by_tree = ring_ && sent.to == kEveryone;
    run.result.wire_bytes += by_tree ? 0 : packet->size();
    run.result.packets += sent.heartbeat ? 0 : 1;
    const double share = static_cast<double>(packet->size()) / static_cast<double>(layout.packet_bytes());
    if (sent.payload != nullptr) std::copy_n(sent.payload, sent.bytes, packet->data() + header.size());
    if (by_tree) {
      ring_->push(*packet);
    } else if (sent.payload != nullptr && drop_ == decode_header(header).value_or(Header()).position) {
      drop_.reset();
    } else if (world.happens(world.scenario.shared_loss)) {
      continue;
    } else if (sent.to ==
               kEveryone) {  // Every run has the same group, so an old one's packets reach the new.
      for (Reader& reader : run.readers) {
        if (reader.plan.deaf_at && world.now >= world.zero + *reader.plan.deaf_at) continue;
        const auto listens = [this](const End* end) { return end->port.group == group; };
        if (world.scenario.stripes > 0 && std::ranges::none_of(reader.listeners, listens)) continue;
        reader.down.send(
            [this, &reader, packet] {
              for (End* end : reader.listeners) {
                if (end->port.group == group) end->on_packet(packet);
              }
            },
            share);
      }
    } else if (const auto to = peers_.find(sent.to); to != peers_.end()) {
      const auto arrive = [attachment = to->second, packet] { attachment->on_packet(packet); };
      if (!to->second->reliable) {
        to->second->reader.down.send(arrive, share);
      } else if (!world.happens(world.scenario.loss)) {
        to->second->packets.send(arrive);
      }
    }
  }
  for (const auto& [peer, outlet] : fed_) {
    if (ring_) outlet->pour(*ring_);
  }
  return static_cast<int>(index) * 1us + static_cast<int>(peers_.size()) * 100ns;
}

}  // namespace framecast::test::sim
