#include "sim/hosts.hpp"

namespace framecast::test::sim {

using namespace mcast;

Port::Port(Run& owner, bool reliable)
    : run(owner),
      world(owner.world),
      sender({{run.identity(), 0, world.scenario.layout, {.slots = world.scenario.slots}},
              !reliable,
              reliable,
              world.scenario.first_packet},
             run.dispatcher, *this),
      drop_(world.scenario.drop_once) {}

PeerId Port::accept(Attachment& caller) {
  peers_[++last_peer_] = &caller;
  run.post([this, peer = last_peer_] { sender.on_connect(peer, world.now); });
  return last_peer_;
}

void Port::hang_up(PeerId peer, Hangup hangup) {
  run.post([this, peer, hangup] {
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
  Attachment* to = peers_.at(peer);
  run.result.wire_bytes += message.size();
  to->down.send([to, bytes = Packet(message.begin(), message.end())] { to->on_message(bytes); });
  return true;
}

void Port::close(PeerId peer) {
  Attachment* to = peers_.at(peer);
  to->down.send([to] { to->on_close(Hangup::closed); });
  world.at(world.now + world.up_to(1ms), [this, peer] { hang_up(peer, Hangup::closed); });
}

// A queue pair gives up by itself.
std::optional<Duration> Port::unanswered(PeerId peer) const {
  const SimSubscriber& plan = peers_.at(peer)->reader.plan;
  return peers_.at(peer)->reads ? std::nullopt
                                : std::optional(world.age_of(Outage::Kind::partition, plan.outages));
}

Duration Port::transmit(PacketBatch& batch) {
  std::size_t index = 0;
  for (const PacketBatch::Packet& sent : batch.packets()) {
    const ConstBytes header = batch.header(index++);
    const auto packet = std::make_shared<Packet>(header.begin(), header.end());
    packet->resize(header.size() + sent.bytes);
    run.result.wire_bytes += packet->size();
    const double share =
        static_cast<double>(packet->size()) / static_cast<double>(world.scenario.layout.packet_bytes());
    if (sent.payload != nullptr) std::copy_n(sent.payload, sent.bytes, packet->data() + header.size());
    if (sent.payload != nullptr && drop_ == decode_header(header).value_or(Header()).position) {
      drop_.reset();
    } else if (world.happens(world.scenario.shared_loss)) {
      continue;
    } else if (sent.to ==
               kEveryone) {  // Every run has the same group, so an old one's packets reach the new.
      for (Reader& reader : run.readers) {
        if (reader.plan.deaf_at && world.now >= world.zero + *reader.plan.deaf_at) continue;
        reader.down.send(
            [&reader, packet] {
              for (Attachment& attachment : reader.attachments) {
                if (!attachment.reliable) attachment.on_packet(packet);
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
  return static_cast<int>(index) * 1us + static_cast<int>(peers_.size()) * 100ns;
}

}  // namespace framecast::test::sim
