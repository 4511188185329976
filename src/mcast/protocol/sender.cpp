#include "mcast/protocol/sender.hpp"

namespace framecast::mcast {
namespace {

constexpr Duration kProbeInterval = std::chrono::milliseconds(100);

}  // namespace

Sender::Sender(const SenderConfig& config, Dispatcher& dispatcher, SenderPort& port)
    : config_(config),
      dispatcher_(dispatcher),
      port_(port),
      roster_(config, dispatcher, port, *this),
      // Twice the window, as frames of the history may enter again before their first turns are released.
      shared_(kEveryone, config.identity, config.layout, config.reliable ? 1 : 2 * config.welcome.slots,
              config.first_packet),
      afforded_at_(config.welcome.slots) {}

void Sender::on_message(PeerId id, ConstBytes bytes) {
  const std::optional<Message> message = decode_message(bytes);
  if (!message || !on_feedback(id, *message)) roster_.on_message(id, message);
}

void Sender::on_datagram(ConstBytes bytes) {
  const std::optional<Message> message = decode_message(bytes);
  if (!message || message->prefix.identity != config_.identity) {
    ++counters_.rejected;
  } else {
    on_feedback(message->prefix.number, *message);
  }
}

std::optional<PeerId> Sender::on_attach(ConstBytes bytes) {
  const std::optional<Message> message = decode_message(bytes);
  if (!message || !roster_.has_ticket(*message) || !roster_.probed(message->prefix.number))
    return std::nullopt;
  probe_due_ = {};
  return message->prefix.number;
}

bool Sender::on_feedback(PeerId id, const Message& message) {
  const auto found = seats_.find(id);
  if (found == seats_.end() || found->second.reader == nullptr) return false;
  Seat& seat = found->second;
  if (std::holds_alternative<Sync>(message.body)) seat.lane->hasten_heartbeat();
  if (const auto* status = std::get_if<Status>(&message.body)) {
    if (!on_status(seat, *status)) ++counters_.rejected;
    return true;
  }
  const auto* gaps = std::get_if<Gaps>(&message.body);
  if (gaps != nullptr) queue_repairs(id, seat, *gaps);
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
  return true;
}

// Whatever is left out here, the subscriber asks for again.
void Sender::queue_repairs(PeerId id, Seat& seat, const Gaps& gaps) {
  const Layout& layout = config_.layout;
  const Lane& lane = *seat.lane;
  // Resent packets bypass credit, so one report draws no more of them than the subscriber's ring holds.
  std::uint64_t budget = seat.reads ? UINT32_MAX : seat.ring_entries;
  bool told_gone = false;
  for (Gap gap : std::span(gaps.gaps).first(gaps.count)) {
    if (gap.turn < seat.status.received_below) continue;
    if (config_.reliable || Position{gap.turn, gap.begin} >= lane.next() ||
        gap.begin % layout.fragment_bytes != 0 || gap.begin >= gap.end) {
      ++counters_.rejected;
      continue;
    }
    if (gap.turn < lane.floor()) {
      if (!std::exchange(told_gone, true)) roster_.tell(id, Gone{lane.floor()});
      continue;
    }
    if (budget == 0 || seat.repairs.full()) return;
    const std::uint32_t sent =
        gap.turn == lane.next().turn ? lane.next().offset : lane.frame(gap.turn).info.bytes;
    if (gap.begin != 0 && gap.begin >= sent) continue;
    gap.end = static_cast<std::uint32_t>(std::min<std::uint64_t>(
        {round_up(gap.end, layout.fragment_bytes), sent, gap.begin + budget * layout.fragment_bytes}));
    budget -= layout.fragments(gap.end - gap.begin);
    seat.repairs.push({gap, gaps.stamp});
  }
}

// A frame may have lost its slot since the subscriber asked.
Sender::Repair* Sender::next_repair(Seat& seat) {
  for (; !seat.repairs.empty(); seat.repairs.pop()) {
    Repair& repair = seat.repairs.front();
    if (repair.range.turn >= std::max(seat.status.received_below, seat.lane->floor())) return &repair;
  }
  return nullptr;
}

void Sender::grant(PeerId id, Seat& seat) {
  while (const Repair* repair = next_repair(seat)) {
    const OutFrame& source = seat.lane->frame(repair->range.turn);
    const Grant grant{repair->stamp, repair->range, reinterpret_cast<std::uintptr_t>(source.payload),
                      port_.read_key(source.payload), source.info};
    if (!roster_.tell(id, grant)) return;
    counters_.repair_fragments += config_.layout.fragments(grant.range.end - grant.range.begin);
    counters_.sent_bytes += grant.range.end - grant.range.begin;
    seat.repairs.pop();
  }
}

void Sender::add_repairs(PacketBatch& batch, PeerId id, Seat& seat) {
  while (!batch.full()) {
    Repair* repair = next_repair(seat);
    if (repair == nullptr) return;
    Gap& range = repair->range;
    counters_.sent_bytes += seat.lane->add_repair(batch, id, repair->stamp, {range.turn, range.begin});
    ++counters_.repair_fragments;
    range.begin += config_.layout.fragment_bytes;
    if (range.begin >= range.end) seat.repairs.pop();
  }
}

// Hearing a heartbeat padded to a full packet proves the path and its MTU; a plain one beside it tells which
// is at fault. The plain one goes first, or offload would make it the tail of the same send.
void Sender::add_probes(PacketBatch& batch, Time now) {
  bool group_probed = false;
  for (auto& [id, seat] : seats_) {
    if (!roster_.probed(id) || (!seat.own && std::exchange(group_probed, true))) continue;
    counters_.sent_bytes += seat.lane->add_heartbeat(batch, 0, now);
    counters_.sent_bytes += seat.lane->add_heartbeat(batch, config_.layout.fragment_bytes, now);
  }
  probe_due_ = now + kProbeInterval;
}

Lane::Credit Sender::credit_of(const Seat& seat) {
  const bool whole_frames = seat.own && seat.lossy();
  return {seat.status.turn_limit,
          whole_frames ? INT32_MAX : distance(seat.lane->next_packet(), seat.status.packet_limit)};
}

void Sender::add_new(PacketBatch& batch, Lane& lane, Lane::Credit credit, bool waiting, Time now) {
  const std::size_t before = batch.packets().size();
  counters_.sent_bytes += lane.add_fragments(batch, credit, now);
  counters_.fragments += batch.packets().size() - before;
  if (now >= lane.heartbeat_due(waiting)) counters_.sent_bytes += lane.add_heartbeat(batch, 0, now);
}

void Sender::add_shared(PacketBatch& batch, Time now) {
  std::optional<Lane::Credit> slowest_lossless;
  std::optional<Lane::Credit> fastest_lossy;
  bool waiting = false;
  for (const auto& [id, seat] : seats_) {
    if (seat.own || seat.reader == nullptr) continue;
    const Lane::Credit credit = credit_of(seat);
    waiting = waiting || awaits(seat);
    if (seat.lossy()) {
      const Lane::Credit most = fastest_lossy.value_or(credit);
      fastest_lossy = {std::max(most.turn_limit, credit.turn_limit), std::max(most.packets, credit.packets)};
    } else {
      const Lane::Credit least = slowest_lossless.value_or(credit);
      slowest_lossless = {std::min(least.turn_limit, credit.turn_limit),
                          std::min(least.packets, credit.packets)};
    }
  }
  if (const auto credit = slowest_lossless ? slowest_lossless : fastest_lossy) {
    add_new(batch, shared_, *credit, waiting, now);
  }
}

void Sender::fill(PacketBatch& batch, Time now) {
  if (now >= probe_due_) add_probes(batch, now);  // First, or a saturated stream could never be joined.
  for (auto& [id, seat] : seats_) {
    if (seat.reads) {
      grant(id, seat);
    } else {
      add_repairs(batch, id, seat);
    }
  }
  // Lanes take turns to go first, so that one with much to send starves no other.
  auto entry = seats_.upper_bound(last_served_);
  for (std::size_t lanes = seats_.size() + 1; lanes > 0 && !batch.full(); --lanes) {
    if (entry == seats_.end()) {
      add_shared(batch, now);
      last_served_ = kEveryone;
      entry = seats_.begin();
      continue;
    }
    auto& [id, seat] = *entry++;
    if (seat.own && seat.reader != nullptr) add_new(batch, *seat.own, credit_of(seat), awaits(seat), now);
    last_served_ = id;
  }
}

bool Sender::awaits(const Seat& seat) {
  const std::uint64_t next = seat.lane->next().turn;
  if (seat.status.received_below < next) return true;
  // A lossy subscriber's lane may be waiting for its credit before it takes a frame.
  if (next == seat.lane->head()) return seat.lossy() && seat.status.turn_limit <= next;
  const Lane::Credit credit = credit_of(seat);
  return credit.turn_limit <= next || credit.packets <= 0;
}

Time Sender::heartbeat_due() const {
  Time due = kNever;
  for (const auto& [id, seat] : seats_) {
    if (seat.reader != nullptr) {
      due = std::min(due, seat.lane->heartbeat_due(awaits(seat)));
    } else if (roster_.probed(id)) {
      due = std::min(due, probe_due_);
    }
  }
  return due;
}

}  // namespace framecast::mcast
