#include "mcast/protocol/sender.hpp"

namespace framecast::mcast {
namespace {

constexpr Duration kProbeInterval = std::chrono::milliseconds(100);
constexpr std::int32_t kPacedBurst = 8;

}  // namespace

Sender::Sender(const SenderConfig& config, Dispatcher& dispatcher, SenderPort& port)
    : config_(config),
      dispatcher_(dispatcher),
      lanes_(config_, dispatcher, port),
      roster_(config, dispatcher, port, lanes_),
      retransmitter_(config_, port, roster_, counters_, held_) {}

// Its seat may be kept for it, but there is no way to it any more.
void Sender::on_close(PeerId id, std::string_view why, Hangup hangup) {
  if (const auto found = lanes_.seats().find(id); found != lanes_.seats().end()) {
    found->second.connected = false;
    found->second.repairs.clear();
  }
  roster_.on_close(id, why, hangup);
}

void Sender::on_link_closed(std::string_view why) {
  for (const PeerId id : roster_.connected()) on_close(id, why, Hangup::cut_off);
}

void Sender::on_link_opened(const SenderConfig& config) {
  config_.readable = config.readable;
  roster_.set_feedback_port(config.welcome.feedback_port);
}

void Sender::on_message(PeerId id, ConstBytes bytes, Time now) {
  const std::optional<Message> message = decode_message(bytes);
  if (!message || !on_feedback(id, *message, now)) roster_.on_message(id, message, now);
  if (lanes_.take_newcomers()) probe_due_ = {};
}

void Sender::on_datagram(ConstBytes bytes, Time now) {
  const std::optional<Message> message = decode_message(bytes);
  if (!message || message->prefix.identity != config_.identity) {
    ++counters_.rejected;
  } else if (std::holds_alternative<Progress>(message->body)) {
    if (lanes_.seats().contains(message->prefix.number))
      roster_.on_message(message->prefix.number, message, now);
  } else {
    on_feedback(message->prefix.number, *message, now);
  }
}

std::optional<PeerId> Sender::on_attach(ConstBytes bytes) {
  const std::optional<Message> message = decode_message(bytes);
  if (!message || !roster_.has_ticket(*message) || !roster_.probed(message->prefix.number))
    return std::nullopt;
  probe_due_ = {};
  return message->prefix.number;
}

bool Sender::on_feedback(PeerId id, const Message& message, Time now) {
  const auto found = lanes_.seats().find(id);
  if (found == lanes_.seats().end() || found->second.reader == nullptr || !found->second.connected)
    return false;
  Seat& seat = found->second;
  if (std::holds_alternative<Sync>(message.body)) seat.lane->hasten_heartbeat();
  if (const auto* status = std::get_if<Status>(&message.body)) {
    if (!on_status(seat, *status)) ++counters_.rejected;
    return true;
  }
  const auto* gaps = std::get_if<Gaps>(&message.body);
  if (gaps != nullptr) retransmitter_.queue_repairs(seat, *gaps, now);
  return gaps != nullptr;
}

// Returns false if it claims what was never sent.
bool Sender::on_status(Seat& seat, const Status& status) {
  Status& known = seat.status;
  if (status.received_below > std::max(seat.lane->next().turn, known.received_below)) return false;
  // A lossy subscriber may have missed so many packets that their numbers have wrapped.
  const bool more_packets = distance(known.packet_limit, status.packet_limit) > 0 ||
                            (seat.lossy() && status.received_below > known.received_below);
  if (more_packets || status.received_below > known.received_below || status.turn_limit > known.turn_limit) {
    ++seat.progress;
  }
  known.received_below = std::max(known.received_below, status.received_below);
  known.turn_limit = std::max(known.turn_limit, status.turn_limit);
  if (more_packets) known.packet_limit = status.packet_limit;
  seat.pace.set(std::min<Duration>(std::chrono::nanoseconds(status.spacing_ns), kLongestSpacing),
                kPacedBurst);
  return true;
}

// Hearing a heartbeat padded to a full packet proves the path and its MTU; a plain one beside it tells which
// is at fault. The plain one goes first, or offload would make it the tail of the same send.
void Sender::add_probes(PacketBatch& batch, Time now) {
  bool group_probed = false;
  for (auto& [id, seat] : lanes_.seats()) {
    if (!roster_.probed(id) || (!seat.own && std::exchange(group_probed, true))) continue;
    counters_.sent_bytes += seat.lane->add_heartbeat(batch, 0, now);
    counters_.sent_bytes += seat.lane->add_heartbeat(batch, config_.layout.fragment_bytes, now);
  }
  probe_due_ = now + kProbeInterval;
}

Flow Sender::flow_of(const Seat& seat, Time now) {
  Lane::Credit credit = seat.credit();
  const Lane& lane = *seat.lane;
  if (lane.next().turn < lane.head()) held_.allows(seat.pace, now);
  credit.packets = std::min(credit.packets, seat.pace.allowance(now));
  return {credit, 1, seat.awaited() || seat.unreleased};
}

// The slowest lossless subscriber decides or, with none, the fastest lossy one.
Flow Sender::group_flow(Time now) {
  std::optional<Lane::Credit> slowest_lossless;
  Flow group;
  for (const auto& [id, seat] : lanes_.seats()) {
    if (seat.own || seat.reader == nullptr) continue;
    const auto [credit, members, waiting] = flow_of(seat, now);
    group.members += members;
    group.waiting = group.waiting || waiting;
    if (seat.lossy()) {
      group.credit = {std::max(group.credit.turn_limit, credit.turn_limit),
                      std::max(group.credit.packets, credit.packets)};
    } else {
      const Lane::Credit least = slowest_lossless.value_or(credit);
      slowest_lossless = {std::min(least.turn_limit, credit.turn_limit),
                          std::min(least.packets, credit.packets)};
    }
  }
  group.credit = slowest_lossless.value_or(group.credit);
  return group;
}

// Returns the number of fragments.
std::size_t Sender::add_new(PacketBatch& batch, Lane& lane, const Flow& flow, Time now) {
  const std::size_t before = batch.packets().size();
  counters_.sent_bytes += lane.add_fragments(batch, flow.credit, now);
  const std::size_t added = batch.packets().size() - before;
  counters_.fragments += added;
  if (now >= lane.heartbeat_due(flow.waiting)) counters_.sent_bytes += lane.add_heartbeat(batch, 0, now);
  return added;
}

void Sender::add_shared(PacketBatch& batch, Time now) {
  const Flow group = group_flow(now);
  const std::size_t added = group.members > 0 ? add_new(batch, lanes_.shared(), group, now) : 0;
  if (added == 0) return;
  for (auto& [id, seat] : lanes_.seats()) {
    if (!seat.own) seat.note_sent(added, now);
  }
}

void Sender::fill(PacketBatch& batch, Time now) {
  held_ = {};
  if (now >= probe_due_) add_probes(batch, now);  // First, or a saturated stream could never be joined.
  const auto repair = [&](bool yielding) {
    std::optional<Flow> group;
    for (auto& [id, seat] : lanes_.seats()) {
      if (seat.repairs.empty() || seat.repairs_yield() != yielding) continue;
      if (!group) group = group_flow(now);
      retransmitter_.add_repairs(batch, seat, *group, now);
    }
  };
  repair(false);
  // Lanes take turns to go first, so that one with much to send starves no other.
  auto entry = lanes_.seats().upper_bound(last_served_);
  for (std::size_t lanes = lanes_.seats().size() + 1; lanes > 0 && !batch.full(); --lanes) {
    if (entry == lanes_.seats().end()) {
      add_shared(batch, now);
      last_served_ = kEveryone;
      entry = lanes_.seats().begin();
      continue;
    }
    auto& [id, seat] = *entry++;
    if (seat.own && seat.reader != nullptr)
      seat.note_sent(add_new(batch, *seat.own, flow_of(seat, now), now), now);
    last_served_ = id;
  }
  repair(true);
}

Time Sender::exchange(std::uint64_t finished_batches, Time now) {
  const bool again = lanes_.exchange(finished_batches, now);
  roster_.nudge(now);
  return std::min(roster_.exchange(now), again ? now : kNever);
}

Time Sender::fill_due() const {
  Time due = held_.due();
  for (const auto& [id, seat] : lanes_.seats()) {
    if (seat.reader != nullptr) {
      due = std::min(due, seat.lane->heartbeat_due(seat.awaited() || seat.unreleased));
    } else if (roster_.probed(id)) {
      due = std::min(due, probe_due_);
    }
  }
  return due;
}

}  // namespace framecast::mcast
