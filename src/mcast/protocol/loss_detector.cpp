#include "mcast/protocol/loss_detector.hpp"

namespace framecast::mcast {
namespace {

// While the publisher is heard, the link is only lossy, and to wait ever longer would not help.
constexpr std::uint32_t kHeardAttempts = 6;
constexpr Duration kMaxAskingInVain = std::chrono::seconds(2);

}  // namespace

Time LossDetector::advance(Time now) {
  if (now >= retry_at_) report_old_gaps(now);
  report_new_gaps(now);
  send_nak(now);
  return std::min(ripe_at_, retry_at_);
}

// Asks for what one frame lacks, from `from` up to `until` or its end. Returns whether it lacks any.
bool LossDetector::report_holes(Position from, Position until, Time now) {
  const std::uint32_t fragment_bytes = config_.layout.fragment_bytes;
  Reassembly::Frame& frame = frames_.at(from.lane_sequence);
  const std::uint32_t end_offset = until.lane_sequence > from.lane_sequence ? Gap::kToEnd : until.offset;
  if (config_.interest.delivery == Delivery::best_effort && end_offset == Gap::kToEnd) {
    frame.expires_at =
        std::min(frame.expires_at, deadline_after(now, Duration(config_.interest.deadline_ns)));
  }
  bool found = false;
  const auto add = [&](std::uint32_t begin, std::uint32_t end) {
    if (nak_.count == nak_.gaps.size()) send_nak(now);
    nak_.gaps[nak_.count++] = {from.lane_sequence, begin, end};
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

void LossDetector::report_new_gaps(Time now) {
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
  for (; from < reported_; from = {from.lane_sequence + 1, 0}) report_holes(from, reported_, now);
}

void LossDetector::report_old_gaps(Time now) {
  retry_at_ = kNever;
  for (Position from{frames_.next(), 0}; from < reported_; ++from.lane_sequence) {
    Reassembly::Frame& frame = frames_.at(from.lane_sequence);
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
void LossDetector::check_repairs_arrive(Time now) {
  const Duration waited = std::min(now - std::exchange(asked_again_at_, now), kIdleHeartbeat);
  if (now - session_.heard_at() < kIdleHeartbeat) asked_in_vain_ += waited;
  if (retry_at_ == kNever || config_.interest.skips()) asked_in_vain_ = {};
  if (asked_in_vain_ < kMaxAskingInVain) return;
  asked_in_vain_ = {};
  session_.complain("its multicast arrives, but its repairs do not");
}

// A report that finds no room is as good as lost, and its timer repeats it.
void LossDetector::send_nak(Time now) {
  if (nak_.count == 0) return;
  nak_.stamp = RoundTrip::stamp(now);
  nak_.round_trip_us = RoundTrip::stamp(Time(round_trip_.mean()));
  nak_.window = congestion_.window();
  nak_.next_packet = next_packet_;
  session_.feed_back(nak_);
  nak_.count = 0;
}

// While repairs are arriving, the rest of them are probably on their way.
void LossDetector::on_repair(Reassembly::Frame& frame, Time now) {
  asked_in_vain_ = {};
  frame.attempts = 0;
  frame.retry_at = now + round_trip_.timeout(0);
  retry_at_ = std::min(retry_at_, frame.retry_at);
}

}  // namespace framecast::mcast
