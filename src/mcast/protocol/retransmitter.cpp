#include "mcast/protocol/retransmitter.hpp"

namespace framecast::mcast {
namespace {

using Need = RepairLog::Need;

// A shared repair waits this long for the group's credit. One stopped subscriber may be withholding it.
constexpr Duration kCreditWait = std::chrono::milliseconds(20);

}  // namespace

RepairLog::Request Retransmitter::request_of(const Peer& peer, const Repair& repair, std::uint32_t offset) {
  return {peer.own ? peer.id : kEveryone,
          peer.id,
          {repair.range.lane_sequence, offset},
          repair.came - peer.round_trip / 2,
          repair.next_packet};
}

// Whatever is left out here, the subscriber asks for again.
void Retransmitter::queue_repairs(Peer& peer, const Nak& nak, Time now) {
  const Layout& layout = config_.layout;
  const Lane& lane = *peer.lane;
  const auto window = static_cast<std::int32_t>(std::clamp(nak.window, 1U, std::max(peer.ring_entries, 1U)));
  peer.round_trip = std::min<Duration>(std::chrono::microseconds(nak.round_trip_us), RoundTrip::kLongest);
  // In a tree, the connection paces repairs and loses none. So while it has some, nothing is asked for again.
  if (!peer.branch) peer.repair_pace.set(peer.round_trip / window, window / 2);
  const bool sending = peer.branch && (!peer.repairs.empty() || port_.congested(peer.id));
  const Position queued_below = sending ? peer.branch->asked_below : Position();

  std::uint64_t room = peer.reads || peer.branch ? kLoggedFragments : peer.ring_entries;
  bool told_gone = false;
  for (Gap gap : std::span(nak.gaps).first(nak.count)) {
    if (gap.lane_sequence < peer.status.received_below ||
        Position{gap.lane_sequence, gap.begin} < queued_below)
      continue;
    if (config_.lends() || Position{gap.lane_sequence, gap.begin} >= lane.next() ||
        gap.begin % layout.fragment_bytes != 0 || gap.begin >= gap.end) {
      ++counters_.rejected;
      continue;
    }
    if (gap.lane_sequence < lane.floor()) {
      // On a reliable link the later frames are still on their way, and this message may overtake them.
      const std::uint64_t gone_below = config_.reliable ? gap.lane_sequence + 1 : lane.floor();
      if (!std::exchange(told_gone, !config_.reliable)) membership_.tell(peer.id, Gone{gone_below});
      continue;
    }
    if (room == 0 || peer.repairs.full() || (peer.interest.skips() && peer.budget.spent())) return;
    const std::uint32_t sent = gap.lane_sequence == lane.next().lane_sequence
                                   ? lane.next().offset
                                   : layout.carried(lane.frame(gap.lane_sequence).info.bytes);
    if (gap.begin != 0 && gap.begin >= sent) continue;
    gap.end = static_cast<std::uint32_t>(std::min<std::uint64_t>(
        {round_up(gap.end, layout.fragment_bytes), sent, gap.begin + room * layout.fragment_bytes}));
    const Repair repair{gap, nak.stamp, nak.next_packet, now};
    const std::uint32_t fragments = layout.fragments(gap.end - gap.begin);
    for (std::uint32_t i = 0; i < fragments; ++i) {
      log_.ask(request_of(peer, repair, gap.begin + i * layout.fragment_bytes));
    }
    room -= sent <= kMaxPackedFrameBytes && fragments == 1 ? 0 : fragments;  // Those may share a packet.
    peer.repairs.push(repair);
    if (peer.branch)
      peer.branch->asked_below =
          std::max(peer.branch->asked_below, {gap.lane_sequence, std::max(gap.end, 1U)});
  }
}

void Retransmitter::add_repairs(PacketBatch& batch, Peer& peer, Flow& group, Time now) {
  if (peer.branch && port_.congested(peer.id)) return;
  const bool company = !peer.own && group.members > 1;
  while (!peer.repairs.empty() && !batch.full()) {
    Repair& repair = peer.repairs.front();
    Gap& range = repair.range;
    // The frame may have lost its slot since the subscriber asked.
    if (range.lane_sequence < std::max(peer.status.received_below, peer.lane->floor()) ||
        (peer.interest.skips() && peer.budget.spent())) {
      peer.repairs.pop();
      continue;
    }
    if (company && !held_.reached(repair.came + RoundTrip::gathering(peer.round_trip), now)) return;
    const std::uint32_t fragments = answer(batch, peer, repair, group, now);
    if (fragments == 0) return;
    range.begin += fragments * config_.layout.fragment_bytes;
    if (range.begin >= range.end) peer.repairs.pop();
  }
}

// Deals with the first fragments of a range, and returns how many. None means that it must wait.
std::uint32_t Retransmitter::answer(PacketBatch& batch, Peer& peer, const Repair& repair, Flow& group,
                                    Time now) {
  const RepairLog::Request request = request_of(peer, repair, repair.range.begin);
  const Need need = log_.need(request);
  if (need == Need::met) return 1;
  Lane& lane = *peer.lane;
  const bool to_all = need == Need::shared &&
                      (group.credit.packets > 0 || lane.packs_repair(batch, kEveryone, request.position));
  if (need == Need::shared && !to_all && !held_.reached(repair.came + kCreditWait, now)) return 0;

  // The stamp moves on by the time that the request has waited here, so that it measures the network alone.
  const std::uint32_t stamp = repair.stamp + RoundTrip::stamp(now) - RoundTrip::stamp(repair.came);
  if (peer.reads && !to_all) return grant(peer, repair, stamp, now);
  const PeerId to = to_all ? kEveryone : peer.id;
  if (!lane.packs_repair(batch, to, request.position) &&
      (!held_.allows(peer.pace, now) || (!to_all && !held_.allows(peer.repair_pace, now))))
    return 0;
  const Lane::Added added = lane.add_repair(batch, to, stamp, request.position);
  counters_.sent_bytes += added.bytes;
  log_.answer(request, to, lane.next_packet(), now);
  ++counters_.repair_fragments;
  peer.budget.spend(1, now);
  peer.pace.spend(added.packets, now);
  if (to_all) {
    ++counters_.shared_repair_fragments;
    group.credit.packets -= static_cast<std::int32_t>(added.packets);
  } else {
    peer.repair_pace.spend(added.packets, now);
  }
  return 1;
}

std::uint32_t Retransmitter::grant(Peer& peer, const Repair& repair, std::uint32_t stamp, Time now) {
  const std::uint32_t fragment_bytes = config_.layout.fragment_bytes;
  Gap range = repair.range;
  std::uint32_t end = range.begin + fragment_bytes;
  while (end < range.end && log_.need(request_of(peer, repair, end)) == Need::own) end += fragment_bytes;
  range.end = std::min(range.end, end);

  const OutFrame& source = peer.lane->frame(range.lane_sequence);
  const auto address = reinterpret_cast<std::uintptr_t>(source.payload);
  if (!membership_.tell(peer.id, Grant{stamp, range, address, port_.read_key(source.payload), source.info}))
    return 0;
  const std::uint32_t fragments = config_.layout.fragments(range.end - range.begin);
  for (std::uint32_t i = 0; i < fragments; ++i) {
    log_.answer(request_of(peer, repair, range.begin + i * fragment_bytes), peer.id, peer.lane->next_packet(),
                now);
  }
  counters_.repair_fragments += fragments;
  counters_.sent_bytes += range.end - range.begin;
  peer.budget.spend(fragments, now);
  return fragments;
}

}  // namespace framecast::mcast
