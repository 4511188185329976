#include "mcast/protocol/receiver.hpp"

namespace framecast::mcast {
namespace {

// Shorter than the sender's first heartbeat, so that a healthy stream needs none.
constexpr Duration kStatusDelay = std::chrono::microseconds(400);
// Under every device's largest message, and short enough to share the queue pair.
constexpr std::uint32_t kMostReadBytes = 1U << 20U;
constexpr Duration kTrialTime = std::chrono::seconds(1);

}  // namespace

Receiver::Receiver(ReceiverConfig config, ReceiverPort& port, Time now)
    : config_(std::move(config)),
      port_(port),
      session_(config_, port, now),
      frames_(config_.layout, config_.interest.slots) {}

std::optional<Landing> Receiver::on_packet(ConstBytes header_bytes, std::size_t payload_bytes, Time now) {
  // A lane's first probe may overtake the Welcome that names the lane.
  if (config_.own_lane && session_.state() == Session::State::greeting) return std::nullopt;
  const std::optional<Header> header = decode_header(header_bytes);
  if (!header || header->prefix.identity != session_.packet_identity() ||
      header_bytes.size() != config_.layout.header_bytes()) {
    ++counters_.rejected;
    return std::nullopt;
  }
  const Type type = header->prefix.type;
  if (type == Type::data || type == Type::heartbeat) {
    session_.on_packet(payload_bytes == config_.layout.fragment_bytes, now);
  }
  if (session_.state() != Session::State::running) return std::nullopt;
  if (type == Type::data || type == Type::repair) return on_fragment(*header, payload_bytes, now);
  on_heartbeat(*header, now);
  return std::nullopt;
}

void Receiver::on_heartbeat(const Header& header, Time now) {
  const Position position = header.position;
  const bool in_reach = lossy() || position <= Position{frames_.limit(), 0} || position.turn < begun_below_;
  if (header.prefix.type != Type::heartbeat || !in_reach ||
      !plausible(position, {.bytes = config_.layout.frame_bytes})) {
    ++counters_.rejected;
    return;
  }
  // The frame before the position may be the newest that there will ever be.
  if (lossy() && position.turn >= begun_below_ && position.turn > frames_.next() + config_.interest.slots) {
    skip_to(position.turn - 1, now);
  }
  note_sent(position, header.prefix.number);
  status_due_ = now;
}

// A frame that is arriving has a better claim to a slot than one of which nothing has come.
void Receiver::make_room(std::uint64_t turn, Time now) {
  if (turn >= frames_.next() + config_.interest.slots) skip_to(turn, now);
  while (turn >= frames_.limit() && frames_.next() < frames_.limit() &&
         frames_.at(frames_.next()).slot == Reassembly::kNoSlot) {
    skip_to(frames_.next() + 1, now);
  }
}

void Receiver::skip_to(std::uint64_t turn, Time now) {
  if (!frames_.skip_to(turn)) return;
  trial_.ends_at = std::min(trial_.ends_at, now + kTrialTime);
  ++trial_.given_up;
}

std::optional<Reassembly::Settled> Receiver::pop() {
  const std::optional<Reassembly::Settled> settled = frames_.pop();
  if (settled && settled->whole && trial_.ends_at != kNever) ++trial_.whole;
  return settled;
}

bool Receiver::plausible(Position position, const FrameInfo& frame) const {
  const Layout& layout = config_.layout;
  return frame.bytes <= layout.frame_bytes && frame.control.size() <= layout.control_bytes &&
         position.offset % layout.fragment_bytes == 0 &&
         (position.offset < frame.bytes || position.offset == 0);
}

void Receiver::note_sent(Position position, std::uint32_t next_packet) {
  if (position > sent_ || distance(next_packet_, next_packet) > 0) next_packet_ = next_packet;
  sent_ = std::max(sent_, position);
}

// While repairs are arriving, the rest of them are probably on their way.
void Receiver::note_repair(Reassembly::Frame& frame, std::uint32_t stamp, Time now) {
  round_trip_.sample(stamp, now);
  frame.attempts = 0;
  frame.retry_at = now + round_trip_.timeout(0);
  retry_at_ = std::min(retry_at_, frame.retry_at);
}

std::optional<Landing> Receiver::on_fragment(const Header& header, std::size_t payload_bytes, Time now) {
  const auto [turn, offset] = header.position;
  const std::uint32_t fragment_bytes = config_.layout.fragment_bytes;
  const bool sound = (lossy() || turn < std::max(frames_.limit(), begun_below_)) &&
                     plausible(header.position, header.frame) &&
                     payload_bytes == std::min(fragment_bytes, header.frame.bytes - offset);
  if (sound && lossy() && turn >= frames_.limit()) make_room(turn, now);
  const bool wanted = turn >= frames_.next() && turn < frames_.limit();
  Reassembly::Frame* frame = sound && wanted ? frames_.open(turn, header.frame) : nullptr;
  if (!sound || (wanted && frame == nullptr)) {
    ++counters_.rejected;
    return std::nullopt;
  }

  known_below_ = std::max(known_below_, header.frame.sequence + 1);
  const bool repair = header.prefix.type == Type::repair;
  if (!repair) {
    const bool last = header.frame.bytes - offset <= fragment_bytes;
    note_sent(last ? Position{turn + 1, 0} : Position{turn, offset + fragment_bytes},
              header.prefix.number + 1);
  }
  if (frame == nullptr || !frames_.claim(*frame, offset / fragment_bytes)) {
    ++counters_.duplicates;
    return std::nullopt;
  }
  if (repair) note_repair(*frame, header.prefix.number, now);
  ++(repair ? counters_.repaired_fragments : counters_.multicast_fragments);
  if (frame->missing == 0 && config_.interest.delivery == Delivery::latest) skip_to(turn, now);
  return Landing{frame->slot, offset, frame->fragments == 1};
}

void Receiver::on_message(ConstBytes bytes, Time now) {
  const std::optional<Message> message = decode_message(bytes);
  const Body* body = message ? &message->body : nullptr;
  const bool running = session_.state() == Session::State::running;
  if (const auto* grant = std::get_if<Grant>(body); grant != nullptr && running) {
    on_grant(*grant, now);
    return;
  }
  if (const auto* gone = std::get_if<Gone>(body); gone != nullptr && running && lossy()) {
    skip_to(gone->turn, now);
  }
  session_.on_message(message, now);
  if (const std::optional<Start>& start = session_.start();
      start && !running && session_.state() == Session::State::running) {
    frames_.start_at(start->turn);
    sent_ = reported_ = {start->turn, 0};
    next_packet_ = told_.packet_limit = start->packet;
    known_below_ = start->sequence;
    begun_below_ = start->begun_below;
    status_due_ = now;
  }
}

// Fragments are claimed when their READ is posted, so a late packet or a second grant leaves them alone.
void Receiver::on_grant(const Grant& grant, Time now) {
  const Layout& layout = config_.layout;
  const Gap& range = grant.range;
  if (range.turn < frames_.next()) return;
  const bool sound = config_.can_read && range.turn < frames_.limit() &&
                     plausible({range.turn, range.begin}, grant.frame) && range.begin <= range.end &&
                     range.end <= grant.frame.bytes &&
                     (range.end == grant.frame.bytes || range.end % layout.fragment_bytes == 0);
  Reassembly::Frame* frame = sound ? frames_.open(range.turn, grant.frame) : nullptr;
  if (frame == nullptr) {
    ++counters_.rejected;
    return;
  }
  note_repair(*frame, grant.stamp, now);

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
    counters_.repaired_fragments += stop - first;
    for (; first < stop; ++first) frames_.claim(*frame, first);
  }
}

// Gives up a frame whose deadline has passed, and finds out whether the link completes any.
Time Receiver::expire(Time now) {
  if (now >= trial_.ends_at) {
    if (trial_.given_up > 4 * trial_.whole + 1)
      session_.complain("its link completes too few multicast frames");
    trial_ = {};
  }
  const Time expiry = frames_.at(frames_.next()).expires_at;
  if (now >= expiry) skip_to(frames_.next() + 1, now);
  return std::min(expiry, trial_.ends_at);
}

Time Receiver::advance(Time now, std::uint32_t free_entries) {
  const Time deadline = session_.advance(now, frames_.next());
  if (session_.state() != Session::State::running) return deadline;
  if (now >= retry_at_) report_old_gaps(now);
  report_new_gaps(now);
  send_gaps(now);
  const Time expiry = expire(now);
  send_status(now, free_entries);
  return std::min({deadline, expiry, retry_at_, status_due_});
}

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
  Position from = std::max(reported_, {frames_.next(), 0});
  reported_ = std::min(sent_, {frames_.limit(), 0});
  for (; from < reported_; from = {from.turn + 1, 0}) report_holes(from, reported_, now);
}

void Receiver::report_old_gaps(Time now) {
  retry_at_ = kNever;
  for (Position from{frames_.next(), 0}; from < reported_; ++from.turn) {
    Reassembly::Frame& frame = frames_.at(from.turn);
    if (now >= frame.retry_at) {
      ++frame.attempts;
      if (!report_holes(from, reported_, now)) frame.retry_at = kNever;
    }
    retry_at_ = std::min(retry_at_, frame.retry_at);
  }
}

// A report that finds no room is as good as lost, and its timer repeats it.
void Receiver::send_gaps(Time now) {
  if (gaps_.count == 0) return;
  gaps_.stamp = RoundTrip::stamp(now);
  session_.feed_back(gaps_);
  gaps_.count = 0;
}

void Receiver::send_status(Time now, std::uint32_t free_entries) {
  Status status{frames_.next(), frames_.limit(), next_packet_ + free_entries};
  const std::int32_t new_packets = distance(told_.packet_limit, status.packet_limit);
  if (new_packets < 0 && !lossy()) status.packet_limit = told_.packet_limit;
  const std::uint64_t new_frames =
      std::max(status.received_below - told_.received_below, status.turn_limit - told_.turn_limit);

  // A quarter of either kind of credit goes back at once; less waits a moment for more to join it.
  const std::uint64_t slots = std::min(config_.interest.slots, session_.welcome().slots);
  if (new_frames > 0) status_due_ = std::min(status_due_, 4 * new_frames >= slots ? now : now + kStatusDelay);
  if (4 * std::int64_t{new_packets} >= config_.ring_entries) status_due_ = now;
  if (now < status_due_) return;
  const bool sent = session_.feed_back(status);
  if (sent) told_ = status;
  status_due_ = sent ? kNever : now + kStatusDelay;
}

}  // namespace framecast::mcast
