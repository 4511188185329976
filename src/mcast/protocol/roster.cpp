#include "mcast/protocol/roster.hpp"

#include <fmt/core.h>

namespace framecast::mcast {
namespace {

constexpr Duration kHandshakeLimit = std::chrono::seconds(10);

}  // namespace

void Roster::on_connect(PeerId id, Time now) {
  Peer& peer = peers_[id];
  peer.waiting_since = now;
  if (peers_.size() > limits::kSubscribers) {
    refuse(id, peer, fmt::format("the publisher has its limit of {} subscribers", limits::kSubscribers));
  }
}

void Roster::on_close(PeerId id, std::string_view why) {
  if (const Peer* peer = active(id)) departures_.push_back({peer->name, std::string(why)});
  peers_.erase(id);
}

bool Roster::on_message(PeerId id, const std::optional<Message>& message) {
  const auto found = peers_.find(id);
  if (found == peers_.end() || found->second.state == Peer::State::closing) return false;
  Peer& peer = found->second;
  if (!message) {
    refuse(id, peer, "it sent a malformed message");
  } else if (peer.state == Peer::State::connected) {
    return greet(id, peer, *message);
  } else if (peer.state == Peer::State::probed && std::holds_alternative<Ready>(message->body)) {
    admit(id, peer);
  } else if (std::holds_alternative<Bye>(message->body)) {
    close(id, peer);
  }
  return false;
}

bool Roster::greet(PeerId id, Peer& peer, const Message& message) {
  const auto* hello = std::get_if<Hello>(&message.body);
  if (message.prefix.version != kWireVersion) {
    refuse(id, peer,
           fmt::format("the publisher speaks wire version {} and the subscriber version {}", kWireVersion,
                       message.prefix.version));
  } else if (hello == nullptr || message.prefix.identity != config_.identity ||
             hello->ticket != config_.ticket) {
    refuse(id, peer, "the subscriber has no ticket for this publisher");
  } else if (hello->layout != config_.layout) {
    refuse(id, peer, "the subscriber expects another frame or packet size");
  } else {
    peer.state = Peer::State::probed;
    peer.name = hello->name.substr(0, limits::kNameBytes);
    peer.ring_entries = hello->ring_entries;
    peer.reads = hello->can_read != 0 && config_.read_key;
    if (!peer.reads) port_.route(id, hello->repair_port);
    tell(id,
         Welcome{.source = config_.source, .slots = config_.slots, .feedback_port = config_.feedback_port});
    return true;
  }
  return false;
}

// It starts with no credit, so no frame of its own goes out until it knows where it starts.
void Roster::admit(PeerId id, Peer& peer) {
  const std::uint64_t first = progress_.next.sequence + (progress_.next.offset == 0 ? 0 : 1);
  peer.state = Peer::State::active;
  peer.status = {first, first, progress_.next_packet};
  peer.waiting_since = kNever;
  ++admitted_;
  tell(id, Start{first, progress_.next_packet});
}

bool Roster::on_status(Peer& peer, const Status& status) const {
  Status& known = peer.status;
  if (status.received_below > std::max(progress_.next.sequence, known.received_below)) return false;
  const bool more_packets = distance(known.packet_limit, status.packet_limit) > 0;
  if (more_packets || status.received_below > known.received_below ||
      status.sequence_limit > known.sequence_limit) {
    peer.waiting_since = kNever;
  }
  known.received_below = std::max(known.received_below, status.received_below);
  known.sequence_limit = std::max(known.sequence_limit, status.sequence_limit);
  if (more_packets) known.packet_limit = status.packet_limit;
  return true;
}

bool Roster::awaits(const Peer& peer) const {
  if (peer.state != Peer::State::active) return false;
  const std::uint64_t next = progress_.next.sequence;
  if (peer.status.received_below < next) return true;
  if (next == progress_.published) return progress_.ending.has_value();
  return peer.status.sequence_limit <= next || distance(progress_.next_packet, peer.status.packet_limit) <= 0;
}

Time Roster::advance(Time now) {
  Time deadline = kNever;
  for (auto& [id, peer] : peers_) {
    if (peer.state == Peer::State::closing) continue;
    const bool joined = peer.state == Peer::State::active;
    if (joined && progress_.ending && !peer.end_told) {
      peer.end_told = tell(id, End{progress_.published, *progress_.ending});
    }
    if (joined) peer.waiting_since = awaits(peer) ? std::min(peer.waiting_since, now) : kNever;
    const Duration limit = joined ? config_.stall_limit : kHandshakeLimit;
    const Time expiry = deadline_after(peer.waiting_since, limit);
    if (now < expiry) {
      deadline = std::min(deadline, expiry);
    } else {
      refuse(id, peer, fmt::format("it made no progress for {:g} s", to_seconds(limit)));
    }
  }
  return deadline;
}

void Roster::refuse(PeerId id, Peer& peer, const std::string& reason) {
  if (peer.state == Peer::State::active) departures_.push_back({peer.name, reason});
  tell(id, Refuse{reason});
  close(id, peer);
}

void Roster::close(PeerId id, Peer& peer) {
  peer.state = Peer::State::closing;
  peer.repairs.clear();
  port_.close(id);
}

bool Roster::tell(PeerId id, const Body& body) {
  MessageBuffer buffer;
  return port_.tell(id, encode(config_.identity, id, body, buffer));
}

Peer* Roster::active(PeerId id) {
  const auto found = peers_.find(id);
  return found != peers_.end() && found->second.state == Peer::State::active ? &found->second : nullptr;
}

std::size_t Roster::count(Peer::State state) const {
  return static_cast<std::size_t>(
      std::ranges::count_if(peers_, [&](const auto& entry) { return entry.second.state == state; }));
}

std::uint64_t Roster::received_below() const {
  std::uint64_t least = kNoSequence;
  for (const auto& [id, peer] : peers_) least = std::min(least, peer.status.received_below);
  return least;
}

}  // namespace framecast::mcast
