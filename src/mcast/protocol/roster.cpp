#include "mcast/protocol/roster.hpp"

#include "engine/fail.hpp"

namespace framecast::mcast {
namespace {

constexpr Duration kHandshakeLimit = std::chrono::seconds(10);
constexpr Duration kTellRetry = std::chrono::milliseconds(5);

bool is_sound(const Interest& interest) {
  return interest.delivery <= Delivery::worker && interest.slots > 0 && interest.slots <= limits::kSlots &&
         interest.deadline_ns >= 0 && (interest.delivery != Delivery::worker || interest.attempts > 0);
}

}  // namespace

void Roster::on_connect(PeerId id, Time now) {
  Peer& peer = peers_[id];
  peer.waiting_since = now;
  if (peers_.size() > limits::kSubscribers) {
    refuse(id, peer, fmt::format("the publisher has its limit of {} subscribers", limits::kSubscribers));
  }
}

void Roster::on_close(PeerId id, std::string_view why) {
  const auto found = peers_.find(id);
  if (found == peers_.end()) return;
  Peer& peer = found->second;
  if (peer.state == Peer::State::active) departures_.push_back({peer.name, std::string(why)});
  peer.state = Peer::State::closing;
  peer.gone = true;
}

void Roster::on_message(PeerId id, const std::optional<Message>& message) {
  const auto found = peers_.find(id);
  if (found == peers_.end() || found->second.state == Peer::State::closing) return;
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
  if (message.prefix.version != kWireVersion) {
    fail(ErrorCode::conflict, "the publisher speaks wire version {} and the subscriber version {}",
         kWireVersion, message.prefix.version);
  }
  if (!has_ticket(message)) fail(ErrorCode::conflict, "the subscriber has no ticket for this publisher");
  const auto& hello = std::get<Hello>(message.body);
  if (hello.layout != config_.layout) {
    fail(ErrorCode::conflict, "the subscriber expects another frame or packet size");
  }
  if (!is_sound(hello.interest)) fail(ErrorCode::conflict, "the subscriber asks for an unknown delivery");
  carrier_.greet(id, hello);
  peer.state = Peer::State::probed;
  peer.name = hello.name.substr(0, limits::kNameBytes);
  peer.group = hello.group.substr(0, limits::kNameBytes);
  peer.interest = hello.interest;
  if (peer.interest.delivery == Delivery::worker) peer.verdicts.reserve(peer.interest.slots);
  tell(id, config_.welcome);
} catch (const Error& error) {
  refuse(id, peer, error.what());
}

void Roster::admit(PeerId id, Peer& peer, Time now) {
  try {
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
  for (auto entry = peers_.begin(); entry != peers_.end();) {
    auto& [id, peer] = *entry;
    Reader* reader = peer.reader;
    for (const Verdict& verdict : peer.verdicts) {
      if (reader != nullptr && reader->group != nullptr) reader->group->judge(*reader->member, verdict);
      deadline = now;
    }
    peer.verdicts.clear();
    if (peer.state == Peer::State::ready) admit(id, peer, now);
    if (peer.state != Peer::State::closing) deadline = std::min(deadline, serve(id, peer, now));
    if (peer.state == Peer::State::closing && peer.reader != nullptr) {
      carrier_.unseat(id);
      dispatcher_.remove(*std::exchange(peer.reader, nullptr), peer.parting, now);
    }
    if (peer.gone) carrier_.forget(id);
    if (peer.gone || peer.reader != reader) deadline = now;  // Frames may now move, on any transport.
    entry = peer.gone ? peers_.erase(entry) : std::next(entry);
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
  const bool told = inform(id, peer, standing, lossy && now >= lossy_cutoff_);
  const Time retry = told && !peer.asked_floor ? kNever : now + kTellRetry;
  const bool complete = peer.end_told && standing.self_sufficient;
  done_ = done_ && complete;
  if (dispatcher_.notes().untold(reader.notes) > limits::kUnreadMarkers) {
    refuse(id, peer, fmt::format("it is more than {} markers behind", limits::kUnreadMarkers));
    return now;
  }
  if (lossy) {
    if (complete || now < lossy_cutoff_) return complete ? retry : std::min(retry, lossy_cutoff_);
    close(id, peer);
    return now;
  }

  if (reader.group != nullptr) {
    standing.awaited = standing.awaited || !reader.member->jobs.empty();
    standing.progress += reader.member->verdicts;
    standing.lag = reader.member->jobs.empty() ? 0 : reader.group->unfinished();
  }
  reader.lag = standing.lag;
  const bool awaited =
      !complete && !reader.required && (standing.awaited || (peer.end_told && standing.lag == 0) || !told);
  const std::uint64_t progress = standing.progress + (standing.awaited ? 0 : reader.notes.next);
  if (std::exchange(peer.progress, progress) != progress || !awaited) peer.waiting_since = kNever;
  if (awaited) peer.waiting_since = std::min(peer.waiting_since, now);
  return std::min(retry, watch_progress(id, peer, dispatcher_.stall_limit(), now));
}

// Tells the notes that its frames have reached, and then the end. Returns false if there was no room.
bool Roster::inform(PeerId id, Peer& peer, const Carrier::Standing& standing, bool hurry) {
  Reader& reader = *peer.reader;
  const std::uint64_t head = dispatcher_.shelf().head();
  const std::uint64_t reached = hurry ? head : standing.ordinal;
  const bool told = dispatcher_.notes().tell(reader.notes, reached, [&](Note note) {
    note.turn = standing.turn;
    return tell(id, note);
  });
  const std::optional<std::string>& ending = dispatcher_.ending();
  const bool more = reached < head || (reader.group != nullptr && reader.group->unfinished() > 0);
  if (!told || !ending || more || peer.end_told) return told;
  peer.end_told = tell(id, End{standing.turn, *ending, dispatcher_.next_sequence()});
  return peer.end_told;
}

Time Roster::watch_progress(PeerId id, Peer& peer, Duration limit, Time now) {
  const Time expiry = deadline_after(peer.waiting_since, limit);
  if (now >= expiry) refuse(id, peer, fmt::format("it made no progress for {:g} s", to_seconds(limit)));
  return expiry;
}

void Roster::refuse(PeerId id, Peer& peer, const std::string& reason) {
  if (peer.state == Peer::State::active) departures_.push_back({peer.name, reason});
  tell(id, Refuse{reason});
  close(id, peer);
}

void Roster::close(PeerId id, Peer& peer) {
  peer.state = Peer::State::closing;
  port_.close(id);
}

bool Roster::tell(PeerId id, const Body& body) {
  const auto found = peers_.find(id);
  if (found == peers_.end() || found->second.gone) return false;
  MessageBuffer buffer;
  return port_.tell(id, encode(config_.identity, id, body, buffer));
}

}  // namespace framecast::mcast
