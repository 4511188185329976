#include "mcast/protocol/sender.hpp"

#include "mcast/protocol/lane_set.hpp"
#include "mcast/protocol/stripe_lanes.hpp"
#include "mcast/tree/heartbeats.hpp"

namespace framecast::mcast {
namespace {

constexpr Duration kProbeInterval = std::chrono::milliseconds(100);
constexpr std::int32_t kPacedBurst = 8;

std::unique_ptr<Lanes> make_lanes(const SenderConfig& config, Dispatcher& dispatcher, SenderPort& port) {
  if (config.stripe) return std::make_unique<StripeLanes>(config, port);
  return std::make_unique<LaneSet>(config, dispatcher, port);
}

}  // namespace

Sender::Sender(const SenderConfig& config, Dispatcher& dispatcher, SenderPort& port)
    : config_(config),
      dispatcher_(dispatcher),
      lanes_(make_lanes(config_, dispatcher, port)),
      membership_(config, dispatcher, port, *lanes_),
      retransmitter_(config_, port, membership_, counters_, held_),
      tree_(*lanes_, port, membership_) {}

// Its place may be kept for it, but there is no way to it any more.
void Sender::on_close(PeerId id, std::string_view why, Hangup hangup) {
  if (const auto found = lanes_->peers().find(id); found != lanes_->peers().end()) {
    found->second.connected = false;
    found->second.repairs.clear();
  }
  membership_.on_close(id, why, hangup);
  tree_.on_close();
}

void Sender::on_link_closed(std::string_view why) {
  for (const PeerId id : membership_.connected()) on_close(id, why, Hangup::cut_off);
}

void Sender::on_link_opened(const SenderConfig& config) {
  config_.readable = config.readable;
  membership_.set_feedback_port(config.welcome.feedback_port);
}

void Sender::on_message(PeerId id, ConstBytes bytes, Time now) {
  const std::optional<Message> message = decode_message(bytes);
  if (!message || !on_feedback(id, *message, now)) membership_.on_message(id, message, now);
  if (lanes_->take_newcomers()) probe_due_ = {};
}

void Sender::on_datagram(ConstBytes bytes, Time now) {
  const std::optional<Message> message = decode_message(bytes);
  if (!message || message->prefix.identity != config_.identity) {
    ++counters_.rejected;
  } else if (std::holds_alternative<Progress>(message->body)) {
    if (lanes_->peers().contains(message->prefix.number))
      membership_.on_message(message->prefix.number, message, now);
  } else {
    on_feedback(message->prefix.number, *message, now);
  }
}

std::optional<PeerId> Sender::on_attach(ConstBytes bytes) {
  const std::optional<Message> message = decode_message(bytes);
  if (!message || !membership_.has_ticket(*message) || !membership_.probed(message->prefix.number))
    return std::nullopt;
  probe_due_ = {};
  return message->prefix.number;
}

bool Sender::on_feedback(PeerId id, const Message& message, Time now) {
  const auto found = lanes_->peers().find(id);
  if (found == lanes_->peers().end() || found->second.reader == nullptr || !found->second.connected)
    return false;
  Peer& peer = found->second;
  if (std::holds_alternative<Sync>(message.body)) {
    peer.lane->hasten_heartbeat();
    if (peer.branch) peer.branch->heartbeat_at = {};
  }
  if (const auto* status = std::get_if<Status>(&message.body)) {
    const std::uint64_t progress = peer.progress;
    if (!on_status(peer, *status)) ++counters_.rejected;
    if (peer.branch) note_status(peer, *status, peer.progress != progress, now);
    return true;
  }
  if (const auto* report = std::get_if<TreeReport>(&message.body); report != nullptr && peer.branch)
    tree_.on_report(peer, *report, now);
  const auto* nak = std::get_if<Nak>(&message.body);
  if (nak != nullptr) retransmitter_.queue_repairs(peer, *nak, now);
  return nak != nullptr;
}

// Returns false if it claims what was never sent. On a stripe, it may pass over frames that its lead has.
bool Sender::on_status(Peer& peer, const Status& status) {
  Status& known = peer.status;
  if (!peer.lane->follows() &&
      status.received_below > std::max(peer.lane->next().lane_sequence, known.received_below))
    return false;
  // A lossy subscriber may have missed so many packets that their numbers have wrapped.
  const bool more_packets = distance(known.packet_limit, status.packet_limit) > 0 ||
                            (peer.lossy() && status.received_below > known.received_below);
  if (more_packets || status.received_below > known.received_below ||
      status.frame_limit > known.frame_limit) {
    ++peer.progress;
  }
  // An older Status with the same acknowledgement may win here, until the next heartbeat draws a new one.
  if (status.received_below >= known.received_below) known.room = status.room;
  known.received_below = std::max(known.received_below, status.received_below);
  known.frame_limit = std::max(known.frame_limit, status.frame_limit);
  if (more_packets) known.packet_limit = status.packet_limit;
  peer.pace.set(std::min<Duration>(std::chrono::nanoseconds(status.spacing_ns), kLongestSpacing),
                kPacedBurst);
  return true;
}

// Hearing a heartbeat padded to a full packet proves the path and its MTU; a small one beside it tells which
// is at fault. The small one goes first, or offload would make it the tail of the same send. Towards the
// group it is padded too, so that those who have joined already do not answer it.
void Sender::add_probes(PacketBatch& batch, Time now) {
  bool group_probed = false;
  for (auto& [id, peer] : lanes_->peers()) {
    const PeerId to = peer.own || peer.branch ? id : kEveryone;
    if (!membership_.probed(id) || (to == kEveryone && std::exchange(group_probed, true))) continue;
    counters_.sent_bytes += peer.lane->add_heartbeat_for(to, batch, peer.own ? 0 : 1);
    counters_.sent_bytes += peer.lane->add_heartbeat_for(to, batch, config_.layout.fragment_bytes);
  }
  probe_due_ = now + kProbeInterval;
}

Flow Sender::flow_of(const Peer& peer, Time now) {
  Lane::Credit credit = peer.credit();
  const Lane& lane = *peer.lane;
  if (lane.next().lane_sequence < lane.head()) held_.allows(peer.pace, now);
  credit.packets = std::min(credit.packets, peer.pace.allowance(now));
  return {credit, 1, peer.awaited() || peer.unreleased};
}

// The slowest lossless subscriber decides or, with none, the fastest lossy one.
Flow Sender::group_flow(Time now) {
  std::optional<Lane::Credit> slowest_lossless;
  Flow group;
  for (const auto& [id, peer] : lanes_->peers()) {
    if (peer.own || peer.reader == nullptr || (peer.branch && !peer.branch->counts())) continue;
    const auto [credit, members, waiting] = flow_of(peer, now);
    group.members += members;
    group.waiting = group.waiting || waiting;
    if (peer.lossy()) {
      group.credit = {std::max(group.credit.frame_limit, credit.frame_limit),
                      std::max(group.credit.packets, credit.packets)};
    } else {
      const Lane::Credit least = slowest_lossless.value_or(credit);
      slowest_lossless = {std::min(least.frame_limit, credit.frame_limit),
                          std::min(least.packets, credit.packets)};
    }
  }
  group.credit = slowest_lossless.value_or(group.credit);
  return group;
}

Lane::Added Sender::add_new(PacketBatch& batch, Lane& lane, const Flow& flow, Time now) {
  const Lane::Added added = lane.add_fragments(batch, flow.credit, now);
  counters_.sent_bytes += added.bytes;
  if (config_.layout.stripes == 0) counters_.fragments += added.fragments;
  const bool by_tree = config_.has_tree && &lane == &lanes_->shared();
  if (!by_tree && now >= lane.heartbeat_due(flow.waiting))
    counters_.sent_bytes += lane.add_heartbeat(batch, 0, now);
  return added;
}

void Sender::add_shared(PacketBatch& batch, Time now) {
  const Flow group = group_flow(now);
  if (group.members == 0) return;
  const Lane::Added added = add_new(batch, lanes_->shared(), group, now);
  if (added.fragments == 0) return;
  for (auto& [id, peer] : lanes_->peers()) {
    if (!peer.own) peer.note_sent(added, now);
  }
}

void Sender::add_tree_heartbeats(PacketBatch& batch, Time now) {
  for (auto& [id, peer] : lanes_->peers()) {
    if (!peer.branch || peer.reader == nullptr || now < heartbeat_due(peer) || batch.full()) continue;
    counters_.sent_bytes += peer.lane->add_heartbeat_for(id, batch, 0);
    note_heartbeat(*peer.branch, now);
  }
}

void Sender::fill(PacketBatch& batch, Time now) {
  held_ = {};
  if (now >= probe_due_) add_probes(batch, now);  // First, or a saturated stream could never be joined.
  if (config_.has_tree) add_tree_heartbeats(batch, now);
  const auto repair = [&](bool yielding) {
    std::optional<Flow> group;
    for (auto& [id, peer] : lanes_->peers()) {
      if (peer.repairs.empty() || peer.repairs_yield() != yielding) continue;
      if (!group) group = group_flow(now);
      retransmitter_.add_repairs(batch, peer, *group, now);
    }
  };
  repair(false);
  // Lanes take turns to go first, so that one with much to send starves no other.
  auto entry = lanes_->peers().upper_bound(last_served_);
  for (std::size_t lanes = lanes_->peers().size() + 1; lanes > 0 && !batch.full(); --lanes) {
    if (entry == lanes_->peers().end()) {
      add_shared(batch, now);
      last_served_ = kEveryone;
      entry = lanes_->peers().begin();
      continue;
    }
    auto& [id, peer] = *entry++;
    if (peer.own && peer.reader != nullptr)
      peer.note_sent(add_new(batch, *peer.own, flow_of(peer, now), now), now);
    last_served_ = id;
  }
  repair(true);
  lanes_->on_sent();
}

Time Sender::exchange(std::uint64_t finished_batches, Time now) {
  const bool again = lanes_->exchange(finished_batches, now);
  membership_.nudge(now);
  const Time due = std::min(membership_.exchange(now), again ? now : kNever);
  return config_.has_tree ? std::min(due, tree_.review(now)) : due;
}

Time Sender::fill_due() const {
  Time due = held_.due();
  for (const auto& [id, peer] : lanes_->peers()) {
    if (peer.reader != nullptr) {
      due = std::min(due, peer.branch ? heartbeat_due(peer)
                                      : peer.lane->heartbeat_due(peer.awaited() || peer.unreleased));
    } else if (membership_.probed(id)) {
      due = std::min(due, probe_due_);
    }
  }
  return due;
}

}  // namespace framecast::mcast
