#include "mcast/tree/holders.hpp"

namespace framecast::mcast {
namespace {

constexpr Duration kHoldLimit = std::chrono::milliseconds(250);
constexpr Duration kSlowLimit = std::chrono::milliseconds(500);

}  // namespace

void outrun_holders(std::span<Peer* const> members, const Lane& lane, bool has_spare_copy, Time now) {
  const std::uint64_t next = lane.next().lane_sequence;
  const Duration waited = next < lane.head() ? now - lane.frame(next).published_at : Duration();
  const auto moving = [&](const Branch& branch) { return now - branch.room_at < kHoldLimit; };
  bool any_ready = false;
  bool any_idle = false;
  for (Peer* peer : members) {
    Branch& branch = *peer->branch;
    const std::uint64_t room_limit = peer->status.room_limit();
    if (std::exchange(branch.room_limit, room_limit) != room_limit) branch.room_at = now;
    const bool ready = room_limit > next;
    any_ready = any_ready || ready;
    any_idle = any_idle || (ready && 2 * (peer->status.frame_limit - next) >= peer->interest.slots);
    branch.outrun = branch.outrun && !ready;
    if (branch.outrun && moving(branch) && !std::exchange(has_spare_copy, false)) branch.outrun = false;
  }
  for (Peer* peer : members) {
    Branch& branch = *peer->branch;
    // One that still lacks a frame is waiting for the network, and not for its program.
    if (branch.outrun || peer->lossy() || branch.room_limit > next ||
        peer->status.received_below < branch.room_limit)
      continue;
    branch.outrun = moving(branch) ? waited >= kSlowLimit && any_idle && std::exchange(has_spare_copy, false)
                                   : waited >= kHoldLimit && any_ready;
  }
}

}  // namespace framecast::mcast
