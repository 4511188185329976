#include "mcast/protocol/sender.hpp"

namespace framecast::mcast {
namespace {

using std::chrono::milliseconds;

// While the sender waits, heartbeats expose a lost tail and draw a new Status in place of a lost one.
constexpr Duration kFirstHeartbeat = milliseconds(1);
constexpr Duration kSlowestHeartbeat = milliseconds(50);
// With nothing to wait for, they only show that the publisher lives.
constexpr Duration kIdleHeartbeat = milliseconds(250);
constexpr Duration kProbeInterval = milliseconds(100);

}  // namespace

Sender::Sender(const SenderConfig& config, SenderPort& port)
    : config_(config),
      roster_(config_, progress_, port),
      frames_(std::bit_ceil(config.slots)),
      mask_(frames_.size() - 1),
      heartbeat_interval_(kFirstHeartbeat) {
  progress_.next_packet = config.first_packet;
}

void Sender::publish(const OutFrame& frame) {
  assert(progress_.published - released_below() < config_.slots);
  frames_[progress_.published++ & mask_] = frame;
}

void Sender::on_message(PeerId id, ConstBytes bytes) {
  const std::optional<Message> message = decode_message(bytes);
  if (message && on_feedback(id, *message)) return;
  if (roster_.on_message(id, message)) probe_due_ = {};
}

void Sender::on_datagram(ConstBytes bytes) {
  const std::optional<Message> message = decode_message(bytes);
  if (!message || message->prefix.identity != config_.identity) {
    ++counters_.rejected;
  } else {
    on_feedback(message->prefix.number, *message);
  }
}

bool Sender::on_feedback(PeerId id, const Message& message) {
  Peer* peer = roster_.active(id);
  if (peer == nullptr) return false;
  if (const auto* status = std::get_if<Status>(&message.body)) {
    if (!roster_.on_status(*peer, *status)) ++counters_.rejected;
    return true;
  }
  const auto* gaps = std::get_if<Gaps>(&message.body);
  if (gaps != nullptr) queue_repairs(*peer, *gaps);
  return gaps != nullptr;
}

// Whatever is left out here, the subscriber asks for again.
void Sender::queue_repairs(Peer& peer, const Gaps& gaps) {
  const Layout& layout = config_.layout;
  // Resent packets bypass credit, so one report draws no more of them than the subscriber's ring holds.
  std::uint64_t budget = peer.reads ? UINT32_MAX : peer.ring_entries;
  for (Gap gap : std::span(gaps.gaps).first(gaps.count)) {
    if (gap.sequence < peer.status.received_below) continue;
    if (Position{gap.sequence, gap.begin} >= progress_.next || gap.begin % layout.fragment_bytes != 0 ||
        gap.begin >= gap.end) {
      ++counters_.rejected;
      continue;
    }
    if (budget == 0 || peer.repairs.full()) return;
    const std::uint32_t sent =
        gap.sequence == progress_.next.sequence ? progress_.next.offset : frame(gap.sequence).info.bytes;
    if (gap.begin != 0 && gap.begin >= sent) continue;
    gap.end = static_cast<std::uint32_t>(std::min<std::uint64_t>(
        {round_up(gap.end, layout.fragment_bytes), sent, gap.begin + budget * layout.fragment_bytes}));
    budget -= layout.fragments(gap.end - gap.begin);
    peer.repairs.push({gap, gaps.stamp});
  }
}

// A frame that the subscriber has acknowledged since it asked may already have lost its slot.
Peer::Repair* Sender::next_repair(Peer& peer) {
  while (!peer.repairs.empty()) {
    if (peer.repairs.front().range.sequence >= peer.status.received_below) return &peer.repairs.front();
    peer.repairs.pop();
  }
  return nullptr;
}

void Sender::grant(PeerId id, Peer& peer) {
  while (const Peer::Repair* repair = next_repair(peer)) {
    const OutFrame& source = frame(repair->range.sequence);
    const Grant grant{repair->stamp, repair->range, reinterpret_cast<std::uintptr_t>(source.payload),
                      config_.read_key.value_or(0), source.info};
    if (!roster_.tell(id, grant)) return;
    counters_.repair_fragments += config_.layout.fragments(grant.range.end - grant.range.begin);
    counters_.sent_bytes += grant.range.end - grant.range.begin;
    peer.repairs.pop();
  }
}

Time Sender::advance(Time now) {
  for (auto& [id, peer] : roster_.peers()) {
    if (peer.reads) grant(id, peer);
  }
  return roster_.advance(now);
}

void Sender::fill(PacketBatch& batch, Time now) {
  // Hearing a heartbeat padded to a full packet proves the group and the path's MTU; a plain one beside it
  // tells which is at fault. They go first, or a saturated stream could never be joined.
  if (now >= probe_due_ && roster_.count(Peer::State::probed) > 0) {
    add_heartbeat(batch, 0, now);  // Before the probe, or offload would make it the tail of the same send.
    add_heartbeat(batch, config_.layout.fragment_bytes, now);
    probe_due_ = now + kProbeInterval;
  }
  for (auto& [id, peer] : roster_.peers()) {
    if (!peer.reads) add_repairs(batch, id, peer);
  }
  add_fragments(batch, now);
  if (!batch.full() && now >= heartbeat_due()) {
    add_heartbeat(batch, 0, now);
    heartbeat_interval_ = std::min(2 * heartbeat_interval_, kSlowestHeartbeat);
  }
}

std::uint32_t Sender::add_packet(PacketBatch& batch, PeerId to, Type type, std::uint32_t number,
                                 Position position) {
  const OutFrame& source = frame(position.sequence);
  const std::uint32_t bytes = std::min(config_.layout.fragment_bytes, source.info.bytes - position.offset);
  batch.add({{kWireVersion, type, number, config_.identity}, position, source.info},
            {to, bytes, source.payload + position.offset});
  counters_.sent_bytes += config_.layout.header_bytes() + bytes;
  return bytes;
}

void Sender::add_repairs(PacketBatch& batch, PeerId id, Peer& peer) {
  while (!batch.full()) {
    Peer::Repair* repair = next_repair(peer);
    if (repair == nullptr) return;
    Gap& range = repair->range;
    range.begin += add_packet(batch, id, Type::repair, repair->stamp, {range.sequence, range.begin});
    ++counters_.repair_fragments;
    if (range.begin >= range.end) peer.repairs.pop();
  }
}

void Sender::add_fragments(PacketBatch& batch, Time now) {
  Position& next = progress_.next;
  std::uint64_t sequence_limit = progress_.published;
  std::int32_t packets = INT32_MAX;
  bool heard = false;
  for (const auto& [id, peer] : roster_.peers()) {
    if (peer.state != Peer::State::active) continue;
    heard = true;
    sequence_limit = std::min(sequence_limit, peer.status.sequence_limit);
    packets = std::min(packets, distance(progress_.next_packet, peer.status.packet_limit));
  }
  if (!heard) next = {progress_.published, 0};

  for (; packets > 0 && next.sequence < sequence_limit && !batch.full(); --packets) {
    next.offset += add_packet(batch, kEveryone, Type::data, progress_.next_packet++, next);
    if (next.offset == frame(next.sequence).info.bytes) next = {next.sequence + 1, 0};
    ++counters_.fragments;
    last_multicast_ = now;
    heartbeat_interval_ = kFirstHeartbeat;
  }
}

void Sender::add_heartbeat(PacketBatch& batch, std::uint32_t padding, Time now) {
  if (batch.full()) return;
  batch.add({{kWireVersion, Type::heartbeat, progress_.next_packet, config_.identity}, progress_.next},
            {kEveryone, padding, nullptr});
  counters_.sent_bytes += config_.layout.header_bytes() + padding;
  last_multicast_ = now;
}

Time Sender::heartbeat_due() const {
  Time due = kNever;
  for (const auto& [id, peer] : roster_.peers()) {
    if (peer.state == Peer::State::probed) due = std::min(due, probe_due_);
    if (peer.state != Peer::State::active) continue;
    due = std::min(due, last_multicast_ + (roster_.awaits(peer) ? heartbeat_interval_ : kIdleHeartbeat));
  }
  return due;
}

std::uint64_t Sender::released_below() const {
  return std::min(progress_.next.sequence, roster_.received_below());
}

bool Sender::done() const {
  return progress_.ending && progress_.next.sequence == progress_.published &&
         roster_.received_below() == kNoSequence;
}

}  // namespace framecast::mcast
