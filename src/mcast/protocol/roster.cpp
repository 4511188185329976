#include "mcast/protocol/roster.hpp"

#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::mcast {
namespace {

constexpr Duration kHandshakeLimit = std::chrono::seconds(10);
constexpr Duration kNudgeInterval = std::chrono::seconds(5);
// Heartbeats give a roster with subscribers a turn more often than this, unless its process is stopped.
constexpr Duration kStopped = 4 * kIdleHeartbeat;

bool is_sound(const Interest& interest) {
  return interest.delivery <= Delivery::worker && interest.slots > 0 && interest.slots <= limits::kSlots &&
         interest.deadline_ns >= 0 && (interest.delivery != Delivery::worker || interest.attempts > 0);
}

}  // namespace

void Roster::on_connect(PeerId id, Time now) {
  Peer& peer = peers_[id];
  peer.waiting_since = now;
  if (peers_.size() > 2 * limits::kSubscribers) {  // Each may be joining again.
    refuse(id, peer, "the publisher has too many connections", true);
  }
}

void Roster::on_close(PeerId id, std::string_view why, Hangup hangup) {
  const auto found = peers_.find(id);
  if (found == peers_.end()) return;
  Peer& peer = found->second;
  const bool active = peer.state == Peer::State::active;
  const bool awaited = active && hangup == Hangup::cut_off && peer.interest.delivery == Delivery::lossless;
  if (active && !awaited) departures_.push_back({peer.name, std::string(why)});
  peer.state = awaited ? Peer::State::away : Peer::State::closing;
  peer.outage = why;
  peer.gone = true;
}

void Roster::on_message(PeerId id, const std::optional<Message>& message) {
  const auto found = peers_.find(id);
  if (found == peers_.end() || found->second.state >= Peer::State::away) return;
  Peer& peer = found->second;
  if (!message) {
    refuse(id, peer, "it sent a malformed message");
  } else if (peer.state == Peer::State::connected) {
    greet(id, peer, *message);
  } else if (peer.state == Peer::State::probed && std::holds_alternative<Ready>(message->body)) {
    peer.state = Peer::State::ready;
  } else if (std::holds_alternative<Sync>(message->body)) {
    peer.asked_floor = true;
  } else if (const auto* verdict = std::get_if<Verdict>(&message->body)) {
    if (peer.verdicts.size() < peer.interest.slots) peer.verdicts.push_back(*verdict);
  } else if (const auto* bye = std::get_if<Bye>(&message->body)) {
    peer.parting =
        peer.end_told && bye->has_all != 0 ? Dispatcher::Parting::satisfied : Dispatcher::Parting::left;
    close(id, peer);
  }
}

bool Roster::has_ticket(const Message& message) const {
  const auto* hello = std::get_if<Hello>(&message.body);
  return hello != nullptr && message.prefix.identity == config_.identity && hello->ticket == config_.ticket;
}

bool Roster::probed(PeerId id) const {
  const auto found = peers_.find(id);
  return found != peers_.end() && found->second.state == Peer::State::probed;
}

void Roster::greet(PeerId id, Peer& peer, const Message& message) try {
  using engine::fail;
  const auto* greeting = std::get_if<Hello>(&message.body);
  check_dialect("wire", "subscriber", {message.prefix.version, greeting != nullptr ? greeting->features : 0},
                {kWireVersion, feature::kKnown});
  if (!has_ticket(message)) fail(ErrorCode::conflict, "the subscriber has no ticket for this publisher");
  const auto& hello = std::get<Hello>(message.body);
  if (hello.layout != config_.layout) {
    fail(ErrorCode::conflict, "the subscriber expects another frame or packet size");
  }
  if (!is_sound(hello.interest)) fail(ErrorCode::conflict, "the subscriber asks for an unknown delivery");
  for (const std::string_view name : {hello.name, hello.group}) {
    if (name.size() > limits::kNameBytes || !engine::is_utf8(name)) {
      fail(ErrorCode::conflict, "its name or its group's is not UTF-8 of up to {} B", limits::kNameBytes);
    }
  }
  carrier_.greet(id, hello);
  peer.state = Peer::State::probed;
  peer.name = hello.name;
  peer.group = hello.group;
  peer.interest = hello.interest;
  if (peer.interest.delivery == Delivery::worker) peer.verdicts.reserve(peer.interest.slots);
  Welcome welcome = config_.welcome;
  welcome.features = hello.features & feature::kKnown;
  tell(id, welcome);
} catch (const Error& error) {
  refuse(id, peer, error.what());
}

void Roster::check_room(const Interest& interest) const {
  const auto others = std::ranges::count_if(peers_, [&](const auto& entry) {
    const Reader* reader = entry.second.reader;
    return reader != nullptr && !reader->superseded && reader->interest.subscriber != interest.subscriber;
  });
  if (std::cmp_greater_equal(others, limits::kSubscribers)) {
    engine::fail(ErrorCode::exhausted, "the publisher has its limit of {} subscribers", limits::kSubscribers);
  }
}

void Roster::admit(PeerId id, Peer& peer, Time now) {
  try {
    check_room(peer.interest);
    peer.reader =
        &dispatcher_.admit(peer.name, peer.interest, peer.group, carrier_.own_tap(peer.interest.delivery));
  } catch (const Error& error) {
    refuse(id, peer, error.what());
    return;
  }
  const NoteLog::Cursor& notes = peer.reader->notes;
  Start start{.sequence = peer.reader->first_sequence, .notes = notes.next - (notes.open_run ? 1 : 0)};
  carrier_.seat(id, *peer.reader, start, now);
  peer.state = Peer::State::active;
  peer.waiting_since = kNever;
  tell(id, start);
}

Time Roster::exchange(Time now) {
  if (dispatcher_.ending()) lossy_cutoff_ = std::min(lossy_cutoff_, now + kLinger);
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
    if (absence > kStopped && peer.reader != nullptr)
      peer.waiting_since = deadline_after(peer.waiting_since, absence);
    if (peer.state == Peer::State::ready) admit(id, peer, now);
    if (peer.state != Peer::State::closing && peer.reader != nullptr && peer.reader->superseded) {
      peer.parting = Dispatcher::Parting::left;
      close(id, peer);
    }
    if (peer.state == Peer::State::away) deadline = std::min(deadline, hold_place(peer, now));
    if (peer.state < Peer::State::away) deadline = std::min(deadline, serve(id, peer, now));
    if (peer.state != Peer::State::closing && peer.reader != nullptr &&
        dispatcher_.notes().untold(peer.reader->notes) > limits::kUnreadMarkers) {
      refuse(id, peer, fmt::format("it is more than {} markers behind", limits::kUnreadMarkers));
    }
    if (peer.state == Peer::State::closing && peer.reader != nullptr) {
      carrier_.unseat(id);
      dispatcher_.remove(*std::exchange(peer.reader, nullptr), peer.parting, now);
    }
    const bool over = peer.gone && peer.state == Peer::State::closing;
    if (over) carrier_.forget(id);
    if (over || peer.reader != reader) deadline = now;  // Frames may now move, on any transport.
    entry = over ? peers_.erase(entry) : std::next(entry);
  }
  return deadline;
}

Time Roster::serve(PeerId id, Peer& peer, Time now) {
  if (peer.asked_floor) {
    peer.asked_floor = !tell(id, Floor{peer.reader != nullptr ? dispatcher_.floor(*peer.reader, now) : 0});
  }
  if (peer.reader == nullptr) return watch_progress(id, peer, kHandshakeLimit, now);

  Reader& reader = *peer.reader;
  Carrier::Standing standing = carrier_.standing(id);
  const bool lossy = is_lossy(peer.interest.delivery);
  const bool told = inform(id, peer, standing, lossy && now >= lossy_cutoff_, now);
  const Time retry = told && !peer.asked_floor ? kNever : now + kTellRetry;
  const bool complete = peer.end_told && standing.self_sufficient;
  done_ = done_ && complete;
  if (lossy) {
    if (complete || now < lossy_cutoff_) return complete ? retry : std::min(retry, lossy_cutoff_);
    close(id, peer);
    return now;
  }

  if (!reader.required && standing.over_budget >= dispatcher_.stall_limit()) {
    refuse(id, peer,
           fmt::format("for {:g} s, its link lost more than the repair budget of {:g}% makes good",
                       to_seconds(dispatcher_.stall_limit()), 100 * config_.repair_budget));
    return now;
  }
  if (reader.group != nullptr) {
    standing.awaited = standing.awaited || !reader.member->jobs.empty();
    standing.progress += reader.member->verdicts;
    standing.lag = reader.member->jobs.empty() ? 0 : reader.group->unfinished();
  }
  reader.lag = standing.lag;
  reader.secured = standing.secured;
  const bool awaited =
      !complete && !reader.required && (standing.awaited || (peer.end_told && standing.lag == 0) || !told);
  const std::uint64_t progress = standing.progress + (standing.awaited ? 0 : reader.notes.next);
  if (std::exchange(peer.progress, progress) != progress || !awaited) peer.waiting_since = kNever;
  if (awaited) peer.waiting_since = std::min(peer.waiting_since, now);
  return std::min(retry, watch_progress(id, peer, dispatcher_.stall_limit(), now));
}

// Tells the notes that its frames have reached, and then the end. Returns false if there was no room.
bool Roster::inform(PeerId id, Peer& peer, const Carrier::Standing& standing, bool hurry, Time now) {
  Reader& reader = *peer.reader;
  const std::uint64_t head = dispatcher_.shelf().head();
  const std::uint64_t reached = hurry ? head : standing.ordinal;
  const bool told = dispatcher_.notes().tell(reader.notes, reached, [&](Note note) {
    note.turn = standing.turn;
    return tell(id, note);
  });
  const std::optional<Ending>& ending = dispatcher_.ending();
  const bool more = reached < head || (reader.group != nullptr && reader.group->unfinished() > 0);
  if (!told || !ending || more || peer.end_told) return told;
  End end{standing.turn, ending->failure, dispatcher_.next_sequence()};
  if (ending->crashed_at)
    end.crashed_ms_ago =
        std::chrono::floor<std::chrono::milliseconds>(std::max(now - *ending->crashed_at, Duration()))
            .count();
  peer.end_told = tell(id, end);
  return peer.end_told;
}

void Roster::nudge(Time now) {
  nudged_at_ = std::min(nudged_at_, now);
  if (now - nudged_at_ < kNudgeInterval) return;
  nudged_at_ = now;
  for (const auto& [id, peer] : peers_) {
    if (peer.state == Peer::State::active) tell(id, Nudge{});
  }
}

Time Roster::hold_place(Peer& peer, Time now) {
  done_ = false;
  peer.reader->away = true;
  if (peer.reader->required && !dispatcher_.ending()) return kNever;
  peer.waiting_since = std::min(peer.waiting_since, now);
  const Time expiry = deadline_after(peer.waiting_since, dispatcher_.stall_limit());
  if (now < expiry) return expiry;
  departures_.push_back({peer.name, peer.outage + ", and it did not come back"});
  peer.state = Peer::State::closing;
  return now;
}

Time Roster::watch_progress(PeerId id, Peer& peer, Duration limit, Time now) {
  const Time expiry = deadline_after(peer.waiting_since, limit);
  if (now >= expiry) refuse(id, peer, fmt::format("it made no progress for {:g} s", to_seconds(limit)), true);
  return expiry;
}

void Roster::refuse(PeerId id, Peer& peer, const std::string& reason, bool may_return) {
  if (peer.state == Peer::State::active || peer.state == Peer::State::away)
    departures_.push_back({peer.name, reason});
  tell(id, Refuse{reason, static_cast<std::uint8_t>(may_return)});
  close(id, peer);
}

void Roster::close(PeerId id, Peer& peer) {
  peer.state = Peer::State::closing;
  if (!peer.gone) port_.close(id);
}

bool Roster::tell(PeerId id, const Body& body) {
  const auto found = peers_.find(id);
  if (found == peers_.end() || found->second.gone) return false;
  MessageBuffer buffer;
  return port_.tell(id, encode(config_.identity, id, body, buffer));
}

}  // namespace framecast::mcast
