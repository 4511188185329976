#include "mcast/protocol/membership.hpp"

#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::mcast {
namespace {

constexpr Duration kHandshakeLimit = std::chrono::seconds(10);
constexpr Duration kNudgeInterval = std::chrono::seconds(1);
// A queue pair gets only one nudge in so many, since those that a stopped process leaves unread fill it.
constexpr unsigned kRareNudges = 5;
// A required subscriber whose host is silent for this long makes way for another of its name.
constexpr Duration kStandbySilence = std::chrono::seconds(2);
// A subscriber that skips frames anyway is owed no more markers than this. It is dropped, and may join again.
constexpr EventLog::Amount kMaxForViewers{limits::kUnreadMarkers, EventLog::kKept.bytes};
// For a client that only has a new name to join again with its new ticket. The old key must still be in use
// after it, or the refusal could not be read.
constexpr Duration kTicketGrace = std::chrono::milliseconds(1500);
// Heartbeats make a publisher with subscribers poll more often than this, unless its process is stopped.
constexpr Duration kStopped = 4 * kIdleHeartbeat;

bool is_sound(const Interest& interest) {
  return interest.delivery <= Delivery::worker && interest.slots > 0 && interest.slots <= limits::kSlots &&
         interest.deadline_ns >= 0 && (interest.delivery != Delivery::worker || interest.attempts > 0);
}

}  // namespace

void Membership::on_connect(PeerId id, Time now) {
  Member& peer = peers_[last_peer_ = id];
  peer.waiting_since = now;
  if (peers_.size() > 2 * limits::kSubscribers) {  // Each may be joining again.
    refuse(id, peer, "the publisher has too many connections", true);
  }
}

void Membership::on_close(PeerId id, std::string_view why, Hangup hangup) {
  const auto found = peers_.find(id);
  if (found == peers_.end()) return;
  Member& peer = found->second;
  const bool served = peer.state == Member::State::active && peer.served;  // Its goodbye may have been lost.
  if (served) peer.parting = Dispatcher::Parting::satisfied;
  const bool active = peer.state == Member::State::active && !served;
  const bool awaited = active && hangup == Hangup::cut_off && peer.interest.delivery == Delivery::lossless;
  if (active && !awaited) note_departure(peer, std::string(why), false);
  peer.state = awaited ? Member::State::away : Member::State::closing;
  peer.outage = why;
  peer.gone = true;
}

void Membership::on_message(PeerId id, const std::optional<Message>& message, Time now) {
  const auto found = peers_.find(id);
  if (found == peers_.end() || found->second.state >= Member::State::away) return;
  Member& peer = found->second;
  if (!message) {
    refuse(id, peer, "it sent a malformed message");
  } else if (peer.state == Member::State::connected) {
    greet(id, peer, *message, now);
  } else if (peer.state == Member::State::probed && std::holds_alternative<Ready>(message->body)) {
    peer.state = Member::State::ready;
  } else if (std::holds_alternative<Sync>(message->body)) {
    peer.asked_floor = true;
  } else if (const auto* verdict = std::get_if<Verdict>(&message->body)) {
    if (peer.verdicts.size() < peer.interest.slots) peer.verdicts.push_back(*verdict);
  } else if (const auto* progress = std::get_if<Progress>(&message->body)) {
    peer.confirmed = {std::max(peer.confirmed.released_below, progress->released_below),
                      std::max(peer.confirmed.losses_taken, progress->losses_taken)};
  } else if (const auto* bye = std::get_if<Bye>(&message->body)) {
    peer.parting =
        peer.end_told && bye->has_all != 0 ? Dispatcher::Parting::satisfied : Dispatcher::Parting::left;
    close(id, peer);
  }
}

std::vector<PeerId> Membership::connected() const {
  std::vector<PeerId> ids;
  for (const auto& [id, peer] : peers_) {
    if (!peer.gone) ids.push_back(id);
  }
  return ids;
}

bool Membership::has_ticket(const Message& message) const {
  const auto* hello = std::get_if<Hello>(&message.body);
  return hello != nullptr && message.prefix.identity == config_.identity &&
         (config_.tickets ? config_.tickets->has(hello->ticket) : hello->ticket == config_.ticket);
}

void Membership::check_tickets(Time now) {
  if (!config_.tickets || tickets_version_ == config_.tickets->version()) return;
  tickets_version_ = config_.tickets->version();
  for (auto& [id, peer] : peers_) {
    const bool valid = peer.state == Member::State::connected || config_.tickets->has(peer.ticket);
    peer.ticket_lapses_at = valid ? kNever : std::min(peer.ticket_lapses_at, now + kTicketGrace);
  }
}

// It was promised frames only while it had the right, so it does not count as abandoned.
Time Membership::end_withdrawn(PeerId id, Member& peer, Time now) {
  if (now < peer.ticket_lapses_at) return peer.ticket_lapses_at;
  constexpr const char* kReason = "its right to subscribe was taken away";
  if (peer.reader != nullptr) note_departure(peer, kReason, false);
  tell(id, Refuse{kReason, 1});
  close(id, peer);
  return now;
}

bool Membership::probed(PeerId id) const {
  const auto found = peers_.find(id);
  return found != peers_.end() && found->second.state == Member::State::probed;
}

void Membership::greet(PeerId id, Member& peer, const Message& message, Time now) try {
  using engine::fail;
  const auto* greeting = std::get_if<Hello>(&message.body);
  check_dialect("wire", "subscriber",
                {message.prefix.version, greeting != nullptr ? greeting->features : feature::kKnown},
                {kWireVersion, feature::kKnown});
  // A new ticket may be on its way, to either end.
  if (!has_ticket(message))
    return refuse(id, peer, "the subscriber has no ticket for this publisher", config_.tickets != nullptr);
  Hello hello = std::get<Hello>(message.body);
  peer.ticket = hello.ticket;
  hello.layout.stripes = config_.layout.stripes;
  if (hello.layout != config_.layout) {
    fail(ErrorCode::conflict, "the subscriber expects another frame or packet size");
  }
  if (!is_sound(hello.interest)) fail(ErrorCode::conflict, "the subscriber asks for an unknown delivery");
  for (const std::string_view name : {hello.name, hello.group}) {
    if (name.size() > limits::kNameBytes || !engine::is_utf8(name)) {
      fail(ErrorCode::conflict, "its name or its group's is not UTF-8 of up to {} B", limits::kNameBytes);
    }
  }
  peer.name = hello.name;
  hello.interest.take_role(dispatcher_.role_of(peer.name, hello.interest.delivery));
  carrier_.greet(id, hello);
  peer.state = Member::State::probed;
  peer.silence_limit = hello.silence_ms == 0 || hello.silence_ms > UINT32_MAX
                           ? Duration::max()
                           : std::chrono::milliseconds(hello.silence_ms);
  peer.group = hello.group;
  peer.interest = hello.interest;
  if (peer.interest.delivery == Delivery::worker) peer.verdicts.reserve(peer.interest.slots);
  Welcome welcome = config_.welcome;
  welcome.features = carrier_.in_tree(id) ? hello.features & feature::kKnown : 0;
  welcome.role = hello.interest.role;
  welcome.age_ms = static_cast<std::uint64_t>(
      std::chrono::ceil<std::chrono::milliseconds>(now - config_.opened_at).count());
  tell(id, welcome);
} catch (const Error& error) {
  refuse(id, peer, error.what());
}

void Membership::check_room(const Interest& interest) const {
  const auto others = std::ranges::count_if(peers_, [&](const auto& entry) {
    const Reader* reader = entry.second.reader;
    return reader != nullptr && !reader->superseded && reader->interest.subscriber != interest.subscriber;
  });
  if (std::cmp_greater_equal(others, limits::kSubscribers)) {
    engine::fail(ErrorCode::exhausted, "the publisher has its limit of {} subscribers", limits::kSubscribers);
  }
}

void Membership::admit(PeerId id, Member& peer, Time now) {
  try {
    if (!carrier_.may_admit(id)) return;
    check_room(peer.interest);
    const bool own_cursor = carrier_.own_cursor(peer.interest.delivery) && !carrier_.in_tree(id);
    peer.reader = &dispatcher_.admit(peer.name, peer.interest, peer.group, own_cursor);
  } catch (const Error& error) {
    refuse(id, peer, error.what());
    return;
  }
  const EventLog::Bookmark& stream_events = peer.reader->stream_events;
  Start start{.sequence = peer.reader->first_sequence,
              .stream_events = stream_events.next - (stream_events.open_run ? 1 : 0),
              .repeats_below = peer.reader->repeats_below};
  carrier_.admit(id, *peer.reader, start, now);
  peer.state = Member::State::active;
  peer.waiting_since = kNever;
  tell(id, start);
}

Time Membership::exchange(Time now) {
  if (dispatcher_.ending()) lossy_cutoff_ = std::min(lossy_cutoff_, now + kLinger);
  check_tickets(now);
  Time deadline = kNever;
  done_ = true;
  const Duration absence = now - std::exchange(ran_at_, now);
  for (auto entry = peers_.begin(); entry != peers_.end();) {
    auto& [id, peer] = *entry;
    Reader* reader = peer.reader;
    for (const Verdict& verdict : peer.verdicts) {
      if (reader != nullptr && reader->group != nullptr) reader->group->judge(*reader->member, verdict);
      deadline = now;
    }
    peer.verdicts.clear();
    if (reader != nullptr && Dispatcher::confirm(*reader, peer.confirmed)) deadline = now;
    if (absence > kStopped && peer.reader != nullptr)
      peer.waiting_since = deadline_after(peer.waiting_since, absence);
    if (peer.state != Member::State::closing && carrier_.unwanted(id)) {
      close(id, peer);
      deadline = now;
    }
    if (peer.state == Member::State::ready) admit(id, peer, now);
    if (peer.state != Member::State::closing && peer.reader != nullptr && peer.reader->superseded) {
      peer.parting = Dispatcher::Parting::left;
      close(id, peer);
    }
    if (peer.state != Member::State::closing) deadline = std::min(deadline, end_withdrawn(id, peer, now));
    if (peer.state == Member::State::away) deadline = std::min(deadline, hold_place(peer, now));
    if (peer.state < Member::State::away) deadline = std::min(deadline, serve(id, peer, now));
    if (peer.state != Member::State::closing && peer.reader != nullptr) check_markers(id, peer);
    if (peer.state == Member::State::closing && peer.reader != nullptr) {
      carrier_.dismiss(id);
      dispatcher_.remove(*std::exchange(peer.reader, nullptr), peer.parting, now);
    }
    const bool over = peer.gone && peer.state == Member::State::closing;
    if (over) carrier_.forget(id);
    if (over || peer.reader != reader) deadline = now;  // Frames may now move, on any transport.
    entry = over ? peers_.erase(entry) : std::next(entry);
  }

  return deadline;
}

Time Membership::serve(PeerId id, Member& peer, Time now) {
  if (peer.asked_floor) {
    peer.asked_floor = !tell(id, Floor{peer.reader != nullptr ? dispatcher_.floor(*peer.reader, now) : 0});
  }
  if (peer.reader == nullptr) return watch_progress(id, peer, kHandshakeLimit, now);

  Reader& reader = *peer.reader;
  Carrier::Standing standing = carrier_.standing(id);
  const bool skips = peer.interest.skips();
  const bool told = inform(id, peer, standing, skips && now >= lossy_cutoff_, now);
  const Time retry = told && !peer.asked_floor ? kNever : now + kTellRetry;
  const std::uint64_t unreleased = peer.interest.role == Role::required ? reader.claim->frames() : 0;
  const bool complete = peer.end_told && standing.self_sufficient && unreleased == 0;
  done_ = done_ && complete;
  peer.served = complete && standing.has_all && reader.group == nullptr;
  if (!check_link(id, peer, standing)) return now;
  if (skips) {
    if (complete || now < lossy_cutoff_) return complete ? retry : std::min(retry, lossy_cutoff_);
    close(id, peer);
    return now;
  }

  if (reader.group != nullptr) {
    standing.awaited = standing.awaited || !reader.member->jobs.empty();
    standing.progress += reader.member->verdicts;
    standing.lag = reader.member->jobs.empty() || !reader.group->firm() ? 0 : reader.group->unfinished();
  }
  // A guest is waited for only once there is no more to publish.
  const bool matters = peer.interest.role != Role::guest || dispatcher_.ending();
  // Frames that have yet to reach a required subscriber may be waiting for another's credit.
  const std::uint64_t lacked = dispatcher_.slot_table().head() - standing.secured;
  const std::uint64_t unsent = lacked - std::min(lacked, standing.lag);
  reader.lag = matters ? std::max(standing.lag, unreleased - std::min(unreleased, unsent)) : 0;
  const bool frees = dispatcher_.set_secured(reader, standing.secured);
  const bool awaited =
      matters && !complete && (standing.awaited || (peer.end_told && standing.has_all) || !told);
  const std::uint64_t progress = standing.progress + (standing.awaited ? 0 : reader.stream_events.next);
  if (std::exchange(peer.progress, progress) != progress || !awaited) peer.waiting_since = kNever;
  if (awaited) peer.waiting_since = std::min(peer.waiting_since, now);
  // One that has stopped holds the window too, though another's credit may have run out first.
  if (awaited && reader.group == nullptr && now - peer.waiting_since > kStopped)
    reader.lag = std::max(reader.lag, lacked);
  return std::min(frees ? now : retry, watch_progress(id, peer, stall_limit(reader), now));
}

Duration Membership::stall_limit(const Reader& reader) const {
  const Dispatcher::Config& config = dispatcher_.config();
  const bool waited_for = reader.claim != nullptr
                              ? reader.claim->readers == 1
                              : config.patient && reader.interest.delivery == Delivery::lossless;
  return waited_for ? Duration::max() : config.stall_limit;
}

// Drops a subscriber whose host has vanished, or whose link loses too much. Returns whether it stays.
bool Membership::check_link(PeerId id, Member& peer, const Carrier::Standing& standing) {
  const Claim* claim = peer.reader->claim;
  const Duration stall = dispatcher_.config().stall_limit;
  const Duration silence = claim != nullptr && claim->readers > 1
                               ? std::min(kStandbySilence, peer.silence_limit)
                               : peer.silence_limit;
  // It is looked at only as often as it is nudged, so the next look might be too late.
  if (peer.unanswered >= std::max(silence - kNudgeInterval, kNudgeInterval)) {
    refuse(id, peer, fmt::format("its host has not answered for {:.0f} s", to_seconds(peer.unanswered)),
           true);
  } else if (claim == nullptr && !is_lossy(peer.interest.delivery) && standing.over_budget >= stall) {
    refuse(id, peer,
           fmt::format("for {:g} s, its link lost more than the repair budget of {:g}% makes good",
                       to_seconds(stall), 100 * config_.repair_budget));
  }
  return peer.state != Member::State::closing;
}

void Membership::check_markers(PeerId id, Member& peer) {
  const EventLog::Amount limit = peer.interest.skips() ? kMaxForViewers : EventLog::kMax;
  if (!dispatcher_.stream_events().since(peer.reader->stream_events.next).exceeds(limit)) return;
  refuse(
      id, peer,
      fmt::format("it is more than {} markers, or {} MiB of them, behind", limit.count, limit.bytes >> 20U),
      is_lossy(peer.interest.delivery));
}

// Tells the stream events that its frames have reached, and then the end. Returns false if there was no room.
bool Membership::inform(PeerId id, Member& peer, const Carrier::Standing& standing, bool hurry, Time now) {
  Reader& reader = *peer.reader;
  const std::uint64_t head = dispatcher_.slot_table().head();
  const std::uint64_t reached = hurry ? head : standing.ordinal;
  bool told = dispatcher_.stream_events().tell(reader.stream_events, reached, [&](StreamEvent stream_event) {
    stream_event.lane_sequence = standing.lane_sequence;
    return tell(id, stream_event);
  });
  const std::optional<Ending>& ending = dispatcher_.ending();
  const bool more = reached < head || (reader.group != nullptr && reader.group->unfinished() > 0);
  if (told && reader.group != nullptr && !peer.end_told) {
    told = reader.group->reports().tell(reader.member->courier, ending && !more,
                                        [&](const GroupLoss& loss) { return tell(id, loss); });
  }
  if (!told || !ending || more || peer.end_told) return told;
  End end{standing.lane_sequence, ending->failure, dispatcher_.next_sequence()};
  if (ending->crashed_at)
    end.crashed_ms_ago =
        std::chrono::floor<std::chrono::milliseconds>(std::max(now - *ending->crashed_at, Duration()))
            .count();
  peer.end_told = tell(id, end);
  return peer.end_told;
}

void Membership::nudge(Time now) {
  nudged_at_ = std::min(nudged_at_, now);
  if (now - nudged_at_ < kNudgeInterval) return;
  nudged_at_ = now;
  ++nudges_;
  for (auto& [id, peer] : peers_) {
    if (peer.state != Member::State::active) continue;
    const std::optional<Duration> unanswered = port_.unanswered(id);
    peer.unanswered = unanswered.value_or(Duration());
    if (unanswered || nudges_ % kRareNudges == 0) tell(id, Nudge{});
  }
}

Time Membership::hold_place(Member& peer, Time now) {
  done_ = false;
  peer.reader->away = true;
  peer.waiting_since = std::min(peer.waiting_since, now);
  const Time expiry =
      deadline_after(peer.waiting_since, std::min(stall_limit(*peer.reader), peer.silence_limit));
  if (now < expiry) return expiry;
  note_departure(peer, peer.outage + ", and it did not come back", true);
  peer.state = Member::State::closing;
  return now;
}

Time Membership::watch_progress(PeerId id, Member& peer, Duration limit, Time now) {
  const Time expiry = deadline_after(peer.waiting_since, limit);
  if (now >= expiry) refuse(id, peer, fmt::format("it made no progress for {:g} s", to_seconds(limit)), true);
  return expiry;
}

void Membership::refuse(PeerId id, Member& peer, const std::string& reason, bool may_return) {
  if (peer.state == Member::State::active || peer.state == Member::State::away)
    note_departure(peer, reason, true);
  tell(id, Refuse{reason, static_cast<std::uint8_t>(may_return)});
  close(id, peer);
}

void Membership::note_departure(const Member& peer, std::string cause, bool by_publisher) {
  const bool promised = peer.interest.delivery == Delivery::lossless && peer.interest.role == Role::ordinary;
  departures_.push_back({peer.name, std::move(cause), by_publisher && promised});
}

void Membership::close(PeerId id, Member& peer) {
  peer.state = Member::State::closing;
  if (!peer.gone) port_.close(id);
}

bool Membership::tell(PeerId id, const Body& body) {
  const auto found = peers_.find(id);
  if (found == peers_.end() || found->second.gone) return false;
  MessageBuffer buffer;
  return port_.tell(id, encode(config_.identity, id, body, buffer));
}

}  // namespace framecast::mcast
