#include "mcast/protocol/receiver.hpp"

#include "mcast/packing.hpp"

namespace framecast::mcast {
namespace {

// Shorter than the sender's first heartbeat, so that a healthy stream needs none.
constexpr Duration kStatusDelay = std::chrono::microseconds(400);
// However slow its link, a subscriber in a tree shows this soon that it moves.
constexpr Duration kTreeStatusDelay = std::chrono::milliseconds(20);
// By then the publisher has given it another parent, if that is what it lacks.
constexpr Duration kTreePatience = std::chrono::milliseconds(600);
// More frames than a lossy subscriber can have missed. The bound keeps sums of lane sequence numbers from
// overflowing.
constexpr std::uint64_t kLongestLeap = std::uint64_t{1} << 40U;
constexpr Duration kTrialTime = std::chrono::seconds(1);

// Under every device's largest message, and short enough to share the queue pair.
constexpr std::uint32_t kMaxReadBytes = 1U << 20U;

}  // namespace

Receiver::Receiver(ReceiverConfig config, ReceiverPort& port, Time now)
    : config_(std::move(config)),
      port_(port),
      session_(config_, port, now),
      frames_(config_.layout, config_.interest.slots),
      congestion_(config_.ring_entries, config_.layout.packet_bytes()),
      losses_(config_, session_, frames_, congestion_) {}

[[gnu::flatten]] std::optional<Landing> Receiver::on_packet(ConstBytes header_bytes,
                                                            std::size_t payload_bytes, Time now) {
  const std::optional<Header> header = read_header(header_bytes);
  if (!header || !has_fragment(*header, payload_bytes, now)) return std::nullopt;
  if (header->further_frames == 0) return on_fragment(*header, payload_bytes, true, now);
  ++counters_.rejected;
  return std::nullopt;
}

[[gnu::flatten]] void Receiver::on_whole_packet(ConstBytes packet, Time now, const Lander& land) {
  const ConstBytes payload = packet.subspan(std::min(packet.size(), config_.layout.header_bytes()));
  const std::optional<Header> header = read_header(packet.first(packet.size() - payload.size()));
  if (!header || !has_fragment(*header, payload.size(), now)) return;
  if (header->further_frames == 0) {
    if (const auto landing = on_fragment(*header, payload.size(), true, now)) land(*landing, payload);
    return;
  }
  if (!PackReader::is_sound(*header, payload)) {
    ++counters_.rejected;
    return;
  }
  PackReader frames(*header, payload);
  for (bool first = true; first || frames.next(); first = false) {
    if (!first && !in_reach(frames.header())) {
      ++counters_.rejected;
      return;
    }
    if (const auto landing = on_fragment(frames.header(), frames.payload().size(), first, now))
      land(*landing, frames.payload());
  }
}

// Nothing unless it is of this lane, and in its reach.
std::optional<Header> Receiver::read_header(ConstBytes bytes) {
  std::optional<Header> header = decode_header(bytes);
  // A lane's first probe may overtake the Welcome that names the lane.
  const bool early = config_.own_lane && session_.state() == Session::State::greeting;
  if (early || !header || header->prefix.identity != session_.packet_identity() ||
      bytes.size() != config_.layout.header_bytes() || header->prefix.type < Type::data ||
      header->prefix.type > Type::shared_repair ||
      (session_.state() == Session::State::running && !in_reach(*header))) {
    counters_.rejected += early ? 0 : 1;
    header.reset();
  }
  return header;
}

// Takes the packet as a sign of life, and deals with it if it is a heartbeat.
bool Receiver::has_fragment(const Header& header, std::size_t payload_bytes, Time now) {
  const Type type = header.prefix.type;
  const bool running = session_.state() == Session::State::running;
  // A packet from behind does not show that this subscriber and its publisher are still in step, unless
  // the lane has yet to reach its first frame.
  const bool in_step = !running || header.position.lane_sequence + header.further_frames >= frames_.next() ||
                       frames_.next() == first_lane_sequence_;
  if ((type == Type::data || type == Type::heartbeat) && in_step) {
    session_.on_packet(payload_bytes == config_.layout.fragment_bytes, now);
  }
  // A probe is for those who are joining.
  if (running && type == Type::heartbeat && payload_bytes == 0) on_heartbeat(header, now);
  return running && type != Type::heartbeat;
}

void Receiver::on_damaged(ConstBytes packet) {
  ++counters_.rejected;
  const std::optional<Prefix> prefix = decode_prefix(packet);
  if (prefix && prefix->identity == session_.packet_identity()) ++counters_.damaged;
}

std::optional<SlotId> Receiver::on_reference(ConstBytes header, std::size_t frame_bytes, Time now) {
  const std::optional<Landing> landing = on_packet(header, frame_bytes, now);
  if (!landing || frame_bytes == 0) return std::nullopt;
  ++frames_.at(record(landing->slot).lane_sequence).reads;
  return landing->slot;
}

void Receiver::on_partial_read(Time now) {
  if (now < extra_credit_at_ + kIdleHeartbeat) return;
  extra_credit_at_ = now;
  extra_credit_ = std::min<std::uint32_t>(extra_credit_ + 1, INT32_MAX / 2);
}

void Receiver::on_torn_read(std::uint64_t lane_sequence) {
  on_read(lane_sequence);
  frames_.at(lane_sequence).missing = 1;
  frames_.skip_to(lane_sequence + 1);
}

std::optional<SlotId> Receiver::await_parts(std::uint64_t lane_sequence) {
  if (lane_sequence >= frames_.limit()) return std::nullopt;
  Reassembly::Frame& frame = frames_.at(lane_sequence);
  if (frame.slot == Reassembly::kNoSlot) return std::nullopt;
  frame.reads = 1;
  return frame.slot;
}

void Receiver::on_parts(std::uint64_t lane_sequence, bool whole, Time now) {
  Reassembly::Frame& frame = frames_.at(lane_sequence);
  frame.reads = 0;
  if (whole) {
    frame.missing = 0;
  } else {
    skip_to(lane_sequence + 1, now);
  }
}

std::optional<SlotId> Receiver::expect(std::uint32_t bytes, Time now) {
  const std::optional<SlotId> slot = frames_.expect(bytes);
  if (slot) status_due_ = now;
  return slot;
}

// Nothing is sent beyond a lossless subscriber's credit, unless it is catching up or has been dropped. A
// stripe may also have gone ahead while the subscriber joined, and a tree while it held its frames.
bool Receiver::in_reach(const Header& header) const {
  const Position position = header.position;
  if (lossy()) return position.lane_sequence < frames_.next() + kLongestLeap;
  if (config_.stripe || session_.in_tree())
    return position.lane_sequence <= frames_.next() + 2 * session_.welcome().slots;
  const bool had_history = first_lane_sequence_ + 1 < begun_below_;
  if (had_history && position.lane_sequence <= frames_.next() + session_.welcome().slots) return true;
  return position.lane_sequence < std::max(frames_.limit(), begun_below_) ||
         (header.prefix.type == Type::heartbeat && position == Position{frames_.limit(), 0});
}

// A heartbeat comes directly, and may overtake the packets in the tree. If those do not come, they were lost
// at the tail or the tree has failed, and the publisher must be asked for them.
bool Receiver::is_premature(const Header& heartbeat, Time now) {
  const bool ahead = distance(losses_.next_packet(), heartbeat.prefix.number) > 0;
  if (std::exchange(awaited_packet_, losses_.next_packet()) != losses_.next_packet() || !ahead)
    overtaken_at_ = kNever;
  if (ahead) overtaken_at_ = std::min(overtaken_at_, now);
  return ahead && now - overtaken_at_ < kTreePatience;
}

void Receiver::on_heartbeat(const Header& header, Time now) {
  const Position position = header.position;
  if (!plausible(position, {.bytes = config_.layout.frame_bytes})) {
    ++counters_.rejected;
    return;
  }
  status_due_ = now;
  if (session_.in_tree() && is_premature(header, now)) return;
  // The frame before the position may be the newest that there will ever be.
  if (config_.interest.skips() && position.lane_sequence >= begun_below_ &&
      position.lane_sequence > frames_.next() + config_.interest.slots) {
    skip_to(position.lane_sequence - 1, now);
  }
  losses_.on_sent(position, header.prefix, now);
}

// A frame that is arriving has a better claim to a slot than one of which nothing has come.
void Receiver::make_room(std::uint64_t lane_sequence, Time now) {
  if (lane_sequence >= frames_.next() + config_.interest.slots) skip_to(lane_sequence, now);
  while (lane_sequence >= frames_.limit() && frames_.next() < frames_.limit() &&
         frames_.at(frames_.next()).slot == Reassembly::kNoSlot) {
    skip_to(frames_.next() + 1, now);
  }
}

void Receiver::skip_to(std::uint64_t lane_sequence, Time now) {
  if (!frames_.skip_to(lane_sequence)) return;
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
         (position.offset < layout.carried(frame.bytes) || position.offset == 0);
}

// Call it for each of the packet's frames.
void Receiver::count_packet(const Header& header, bool first, Time now) {
  if (header.prefix.type != Type::data) losses_.on_any_repair();
  if (header.prefix.type == Type::repair) {
    if (first) losses_.on_stamp(header.prefix.number, now);
    if (first) congestion_.on_repair();
    return;
  }
  const auto [lane_sequence, offset] = header.position;
  const std::uint32_t fragment_bytes = config_.layout.fragment_bytes;
  const bool last = config_.layout.carried(header.frame.bytes) - offset <= fragment_bytes;
  const Position next =
      last ? Position{lane_sequence + 1, 0} : Position{lane_sequence, offset + fragment_bytes};
  first ? losses_.on_sent(next, header.prefix, now) : losses_.on_also_sent(next);
}

std::optional<Landing> Receiver::on_fragment(const Header& header, std::size_t payload_bytes, bool first,
                                             Time now) {
  const auto [lane_sequence, offset] = header.position;
  const std::uint32_t fragment_bytes = config_.layout.fragment_bytes;
  const std::uint32_t rest = config_.layout.carried(header.frame.bytes) - offset;
  const bool sound =
      plausible(header.position, header.frame) && payload_bytes == std::min(fragment_bytes, rest);
  if (sound && config_.interest.skips() && lane_sequence >= frames_.limit()) make_room(lane_sequence, now);
  const bool wanted = lane_sequence >= frames_.next() && lane_sequence < frames_.limit() &&
                      (!refuses() || frames_.at(lane_sequence).slot != Reassembly::kNoSlot);
  Reassembly::Frame* frame = sound && wanted ? frames_.open(lane_sequence, header.frame) : nullptr;
  if (!sound || (wanted && frame == nullptr)) {
    ++counters_.rejected;
    return std::nullopt;
  }

  known_below_ = std::max(known_below_, header.frame.sequence + 1);
  const bool repair = header.prefix.type != Type::data;
  count_packet(header, first, now);
  if (frame == nullptr || !frames_.claim(*frame, offset / fragment_bytes)) {
    ++counters_.duplicates;
    return std::nullopt;
  }
  if (repair) losses_.on_repair(*frame, now);
  if (repair) ++counters_.repair_fragments;
  if (!repair && config_.layout.stripes == 0) ++counters_.fragments;
  if (frame->missing == 0 && config_.interest.delivery == Delivery::latest) skip_to(lane_sequence, now);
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
  if (const auto* gone = std::get_if<Gone>(body);
      gone != nullptr && running && lossy() && gone->lane_sequence < frames_.next() + kLongestLeap) {
    skip_to(gone->lane_sequence, now);
  }
  session_.on_message(message, now);
  if (const std::optional<Start>& start = session_.start();
      start && !running && session_.state() == Session::State::running) {
    frames_.start_at(first_lane_sequence_ = start->lane_sequence);
    if (config_.stripe) frames_.take_only_expected();
    losses_.start_at(*start);
    told_.packet_limit = start->packet;
    known_below_ = start->sequence;
    begun_below_ = start->begun_below;
    status_due_ = now;
  }
}

// Fragments are claimed when their READ is posted, so a late packet or a second grant leaves them alone.
void Receiver::on_grant(const Grant& grant, Time now) {
  const Layout& layout = config_.layout;
  const Gap& range = grant.range;
  if (range.lane_sequence < frames_.next()) return;
  const bool sound = config_.can_read && !lossy() && range.lane_sequence < frames_.limit() &&
                     plausible({range.lane_sequence, range.begin}, grant.frame) && range.begin <= range.end &&
                     range.end <= grant.frame.bytes &&
                     (range.end == grant.frame.bytes || range.end % layout.fragment_bytes == 0);
  Reassembly::Frame* frame = sound ? frames_.open(range.lane_sequence, grant.frame) : nullptr;
  if (frame == nullptr) {
    ++counters_.rejected;
    return;
  }
  losses_.on_stamp(grant.stamp, now);
  losses_.on_repair(*frame, now);

  const std::uint32_t end = layout.fragments(range.end);
  const std::uint32_t longest = kMaxReadBytes / layout.fragment_bytes;
  std::uint32_t first = range.begin / layout.fragment_bytes;
  while ((first = frames_.find(*frame, false, first, end)) < end) {
    const std::uint32_t stop = frames_.find(*frame, true, first, std::min(end, first + longest));
    const std::uint32_t offset = first * layout.fragment_bytes;
    const std::uint32_t bytes = std::min(stop * layout.fragment_bytes, grant.frame.bytes) - offset;
    if (bytes > 0) {
      if (!port_.read({range.lane_sequence, frame->slot, offset, bytes, grant.address + offset, grant.key,
                       &record(frame->slot).info}))
        return;
      ++frame->reads;
    }
    counters_.repair_fragments += stop - first;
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
  const Reassembly::Frame& oldest = frames_.at(frames_.next());
  const Time expiry = oldest.reads > 0 ? kNever : oldest.expires_at;
  if (now >= expiry) skip_to(frames_.next() + 1, now);
  return std::min(expiry, trial_.ends_at);
}

Time Receiver::advance(Time now, std::uint32_t free_entries) {
  const Time deadline = session_.advance(now, frames_.next());
  if (session_.state() != Session::State::running) return deadline;
  const Time report_at = refuses() ? kNever : losses_.advance(now);
  const Time expiry = expire(now);
  send_status(now, free_entries);
  return std::min({deadline, expiry, report_at, status_due_});
}

void Receiver::send_status(Time now, std::uint32_t free_entries) {
  const std::uint32_t window = config_.attaches ? config_.ring_entries : congestion_.window();
  const Duration spacing = session_.in_tree() ? Duration() : congestion_.spacing();
  Status status{frames_.next(), frames_.limit(),
                losses_.next_packet() + std::min(free_entries, window) + extra_credit_,
                static_cast<std::uint32_t>(std::chrono::nanoseconds(spacing).count()), room_};
  const std::int32_t new_packets = distance(told_.packet_limit, status.packet_limit);
  if (new_packets < 0 && !lossy()) status.packet_limit = told_.packet_limit;
  const std::uint64_t new_frames =
      std::max({status.received_below - told_.received_below, status.frame_limit - told_.frame_limit,
                status.room_limit() - std::min(status.room_limit(), told_.room_limit())});

  // A quarter of either kind of credit goes back at once; less waits a moment for more to join it.
  const std::uint64_t slots =
      std::min({config_.interest.slots, session_.welcome().slots, room_ > 0 ? room_ : Status::kAnyRoom});
  if (new_frames > 0) status_due_ = std::min(status_due_, 4 * new_frames >= slots ? now : now + kStatusDelay);
  if (new_packets > 0 && session_.in_tree()) status_due_ = std::min(status_due_, now + kTreeStatusDelay);
  if (4 * std::int64_t{new_packets} >= window || status.spacing_ns != told_.spacing_ns) status_due_ = now;
  if (now < status_due_) return;
  const bool sent = session_.feed_back(status);
  if (sent) told_ = status;
  if (sent) session_.repeat_progress();
  status_due_ = sent ? kNever : now + kStatusDelay;
}

}  // namespace framecast::mcast
