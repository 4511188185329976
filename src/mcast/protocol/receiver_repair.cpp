// How a receiver asks for what it lacks, and fetches what is granted.
#include "mcast/protocol/receiver.hpp"

namespace framecast::mcast {
namespace {

// Under every device's largest message, and short enough to share the queue pair.
constexpr std::uint32_t kMostReadBytes = 1U << 20U;
// While the publisher is heard, the link is only lossy, and to wait ever longer would not help.
constexpr std::uint32_t kHeardAttempts = 6;
constexpr Duration kMostAskingInVain = std::chrono::seconds(2);

}  // namespace

// Asks for what one frame lacks, from `from` up to `until` or its end. Returns whether it lacks any.
bool Receiver::report_holes(Position from, Position until, Time now) {
  const std::uint32_t fragment_bytes = config_.layout.fragment_bytes;
  Reassembly::Frame& frame = frames_.at(from.turn);
  const std::uint32_t end_offset = until.turn > from.turn ? Gap::kToEnd : until.offset;
  if (config_.interest.delivery == Delivery::best_effort && end_offset == Gap::kToEnd) {
    frame.expires_at =
        std::min(frame.expires_at, deadline_after(now, Duration(config_.interest.deadline_ns)));
  }
  bool found = false;
  const auto add = [&](std::uint32_t begin, std::uint32_t end) {
    if (gaps_.count == gaps_.gaps.size()) send_gaps(now);
    gaps_.gaps[gaps_.count++] = {from.turn, begin, end};
    found = true;
  };

  if (frame.slot == Reassembly::kNoSlot) {
    add(from.offset, end_offset);
  } else if (frame.missing > 0) {
    const std::uint32_t end =
        end_offset == Gap::kToEnd ? frame.fragments : std::min(frame.fragments, end_offset / fragment_bytes);
    std::uint32_t first = from.offset / fragment_bytes;
    while ((first = frames_.find(frame, false, first, end)) < end) {
      const std::uint32_t stop = frames_.find(frame, true, first, end);
      add(first * fragment_bytes, stop * fragment_bytes);
      first = stop;
    }
  }
  if (found) {
    frame.retry_at = now + round_trip_.timeout(frame.attempts);
    retry_at_ = std::min(retry_at_, frame.retry_at);
  }
  return found;
}

void Receiver::report_new_gaps(Time now) {
  // On a link that reorders, what was sent must ripen before it counts as missing.
  if (now >= ripe_at_) {
    ripe_ = ripening_;
    ripe_at_ = kNever;
  }
  if (congestion_.patience() == Duration()) ripe_ = sent_;
  if (ripe_at_ == kNever) ripening_ = sent_;
  if (ripe_at_ == kNever && ripe_ < sent_) ripe_at_ = now + congestion_.patience();

  Position from = std::max(reported_, {frames_.next(), 0});
  reported_ = std::max(reported_, std::min(ripe_, {frames_.limit(), 0}));
  for (; from < reported_; from = {from.turn + 1, 0}) report_holes(from, reported_, now);
}

void Receiver::report_old_gaps(Time now) {
  retry_at_ = kNever;
  for (Position from{frames_.next(), 0}; from < reported_; ++from.turn) {
    Reassembly::Frame& frame = frames_.at(from.turn);
    if (now >= frame.retry_at) {
      frame.attempts = std::min<std::uint32_t>(
          frame.attempts + 1, now - session_.heard_at() < kIdleHeartbeat ? kHeardAttempts : UINT16_MAX);
      if (!report_holes(from, reported_, now)) frame.retry_at = kNever;
    }
    retry_at_ = std::min(retry_at_, frame.retry_at);
  }
  check_repairs_arrive(now);
}

// A firewall may admit multicast alone. A pause at either end must not look like that, so it counts for
// little.
void Receiver::check_repairs_arrive(Time now) {
  const Duration waited = std::min(now - std::exchange(asked_again_at_, now), kIdleHeartbeat);
  if (now - session_.heard_at() < kIdleHeartbeat) asked_in_vain_ += waited;
  if (retry_at_ == kNever || config_.interest.skips()) asked_in_vain_ = {};
  if (asked_in_vain_ < kMostAskingInVain) return;
  asked_in_vain_ = {};
  session_.complain("its multicast arrives, but its repairs do not");
}

// A report that finds no room is as good as lost, and its timer repeats it.
void Receiver::send_gaps(Time now) {
  if (gaps_.count == 0) return;
  gaps_.stamp = RoundTrip::stamp(now);
  gaps_.round_trip_us = RoundTrip::stamp(Time(round_trip_.mean()));
  gaps_.window = congestion_.window();
  gaps_.next_packet = next_packet_;
  session_.feed_back(gaps_);
  gaps_.count = 0;
}

// While repairs are arriving, the rest of them are probably on their way.
void Receiver::note_repair(Reassembly::Frame& frame, Time now) {
  asked_in_vain_ = {};
  frame.attempts = 0;
  frame.retry_at = now + round_trip_.timeout(0);
  retry_at_ = std::min(retry_at_, frame.retry_at);
}

// Fragments are claimed when their READ is posted, so a late packet or a second grant leaves them alone.
void Receiver::on_grant(const Grant& grant, Time now) {
  const Layout& layout = config_.layout;
  const Gap& range = grant.range;
  if (range.turn < frames_.next()) return;
  const bool sound = config_.can_read && !lossy() && range.turn < frames_.limit() &&
                     plausible({range.turn, range.begin}, grant.frame) && range.begin <= range.end &&
                     range.end <= grant.frame.bytes &&
                     (range.end == grant.frame.bytes || range.end % layout.fragment_bytes == 0);
  Reassembly::Frame* frame = sound ? frames_.open(range.turn, grant.frame) : nullptr;
  if (frame == nullptr) {
    ++counters_.rejected;
    return;
  }
  round_trip_.sample(grant.stamp, now);
  note_repair(*frame, now);

  const std::uint32_t end = layout.fragments(range.end);
  const std::uint32_t longest = kMostReadBytes / layout.fragment_bytes;
  std::uint32_t first = range.begin / layout.fragment_bytes;
  while ((first = frames_.find(*frame, false, first, end)) < end) {
    const std::uint32_t stop = frames_.find(*frame, true, first, std::min(end, first + longest));
    const std::uint32_t offset = first * layout.fragment_bytes;
    const std::uint32_t bytes = std::min(stop * layout.fragment_bytes, grant.frame.bytes) - offset;
    if (bytes > 0) {
      if (!port_.read({range.turn, frame->slot, offset, bytes, grant.address + offset, grant.key})) return;
      ++frame->reads;
    }
    counters_.repair_fragments += stop - first;
    for (; first < stop; ++first) frames_.claim(*frame, first);
  }
}

}  // namespace framecast::mcast
