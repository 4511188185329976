#include "mcast/protocol/retransmitter.hpp"

namespace framecast::mcast {
namespace {

using Need = RepairLog::Need;

// A shared repair waits this long for the group's credit. One stopped subscriber may be withholding it.
constexpr Duration kCreditWait = std::chrono::milliseconds(20);

}  // namespace

RepairLog::Request Retransmitter::request_of(const Seat& seat, const Repair& repair, std::uint32_t offset) {
  return {seat.own ? seat.id : kEveryone,
          seat.id,
          {repair.range.turn, offset},
          repair.came - seat.round_trip / 2,
          repair.next_packet};
}

// Whatever is left out here, the subscriber asks for again.
void Retransmitter::queue_repairs(Seat& seat, const Gaps& gaps, Time now) {
  const Layout& layout = config_.layout;
  const Lane& lane = *seat.lane;
  const auto window = static_cast<std::int32_t>(std::clamp(gaps.window, 1U, std::max(seat.ring_entries, 1U)));
  seat.round_trip = std::min<Duration>(std::chrono::microseconds(gaps.round_trip_us), RoundTrip::kLongest);
  seat.repair_pace.set(seat.round_trip / window, window / 2);

  std::uint64_t room = seat.reads ? kLoggedFragments : seat.ring_entries;
  bool told_gone = false;
  for (Gap gap : std::span(gaps.gaps).first(gaps.count)) {
    if (gap.turn < seat.status.received_below) continue;
    if (config_.lends() || Position{gap.turn, gap.begin} >= lane.next() ||
        gap.begin % layout.fragment_bytes != 0 || gap.begin >= gap.end) {
      ++counters_.rejected;
      continue;
    }
    if (gap.turn < lane.floor()) {
      if (!std::exchange(told_gone, true)) roster_.tell(seat.id, Gone{lane.floor()});
      continue;
    }
    if (room == 0 || seat.repairs.full() || (seat.interest.skips() && seat.budget.spent())) return;
    const std::uint32_t sent =
        gap.turn == lane.next().turn ? lane.next().offset : lane.frame(gap.turn).info.bytes;
    if (gap.begin != 0 && gap.begin >= sent) continue;
    gap.end = static_cast<std::uint32_t>(std::min<std::uint64_t>(
        {round_up(gap.end, layout.fragment_bytes), sent, gap.begin + room * layout.fragment_bytes}));
    const Repair repair{gap, gaps.stamp, gaps.next_packet, now};
    const std::uint32_t fragments = layout.fragments(gap.end - gap.begin);
    for (std::uint32_t i = 0; i < fragments; ++i) {
      log_.ask(request_of(seat, repair, gap.begin + i * layout.fragment_bytes));
    }
    room -= fragments;
    seat.repairs.push(repair);
  }
}

void Retransmitter::add_repairs(PacketBatch& batch, Seat& seat, Flow& group, Time now) {
  const bool company = !seat.own && group.members > 1;
  while (!seat.repairs.empty() && !batch.full()) {
    Repair& repair = seat.repairs.front();
    Gap& range = repair.range;
    // The frame may have lost its slot since the subscriber asked.
    if (range.turn < std::max(seat.status.received_below, seat.lane->floor()) ||
        (seat.interest.skips() && seat.budget.spent())) {
      seat.repairs.pop();
      continue;
    }
    if (company && !held_.reached(repair.came + RoundTrip::gathering(seat.round_trip), now)) return;
    const std::uint32_t fragments = answer(batch, seat, repair, group, now);
    if (fragments == 0) return;
    range.begin += fragments * config_.layout.fragment_bytes;
    if (range.begin >= range.end) seat.repairs.pop();
  }
}

// Deals with the first fragments of a range, and returns how many. None means that it must wait.
std::uint32_t Retransmitter::answer(PacketBatch& batch, Seat& seat, const Repair& repair, Flow& group,
                                    Time now) {
  const RepairLog::Request request = request_of(seat, repair, repair.range.begin);
  const Need need = log_.need(request);
  if (need == Need::met) return 1;
  const bool to_all = need == Need::shared && group.credit.packets > 0;
  if (need == Need::shared && !to_all && !held_.reached(repair.came + kCreditWait, now)) return 0;

  // The stamp moves on by the time that the request has waited here, so that it measures the network alone.
  const std::uint32_t stamp = repair.stamp + RoundTrip::stamp(now) - RoundTrip::stamp(repair.came);
  if (seat.reads && !to_all) return grant(seat, repair, stamp, now);
  if (!held_.allows(seat.pace, now) || (!to_all && !held_.allows(seat.repair_pace, now))) return 0;
  counters_.sent_bytes += to_all ? seat.lane->add_shared_repair(batch, request.position)
                                 : seat.lane->add_repair(batch, seat.id, stamp, request.position);
  log_.answer(request, to_all ? kEveryone : seat.id, seat.lane->next_packet(), now);
  ++counters_.repair_fragments;
  seat.budget.spend(1, now);
  seat.pace.spend(1, now);
  if (to_all) {
    ++counters_.shared_repair_fragments;
    --group.credit.packets;
  } else {
    seat.repair_pace.spend(1, now);
  }
  return 1;
}

std::uint32_t Retransmitter::grant(Seat& seat, const Repair& repair, std::uint32_t stamp, Time now) {
  const std::uint32_t fragment_bytes = config_.layout.fragment_bytes;
  Gap range = repair.range;
  std::uint32_t end = range.begin + fragment_bytes;
  while (end < range.end && log_.need(request_of(seat, repair, end)) == Need::own) end += fragment_bytes;
  range.end = std::min(range.end, end);

  const OutFrame& source = seat.lane->frame(range.turn);
  const auto address = reinterpret_cast<std::uintptr_t>(source.payload);
  if (!roster_.tell(seat.id, Grant{stamp, range, address, port_.read_key(source.payload), source.info}))
    return 0;
  const std::uint32_t fragments = config_.layout.fragments(range.end - range.begin);
  for (std::uint32_t i = 0; i < fragments; ++i) {
    log_.answer(request_of(seat, repair, range.begin + i * fragment_bytes), seat.id, seat.lane->next_packet(),
                now);
  }
  counters_.repair_fragments += fragments;
  counters_.sent_bytes += range.end - range.begin;
  seat.budget.spend(fragments, now);
  return fragments;
}

}  // namespace framecast::mcast
