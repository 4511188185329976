#include "pipeline/subscribe/sequencer.hpp"

#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/text.hpp"

namespace framecast::pipeline {

using Ended = mcast::Session::Cause;

Sequencer::Sequencer(Identity identity, std::shared_ptr<Connection> first, Failover::Retired& retired)
    : identity_(std::move(identity)),
      failover_(std::move(first), retired),
      events_(identity_.stream, failover_, connection()->start().stream_events),
      outage_below_(identity_.from_first ? connection()->start().sequence : 0),
      account_(connection()->start().sequence - outage_below_),
      description_(connection()->description()),
      source_(connection()->welcome().source),
      joined_(true),
      joined_at_(connection()->time()) {}

Sequencer::Sequencer(Identity identity, std::string failure, Failover::Retired& retired)
    : identity_(std::move(identity)),
      failover_(nullptr, retired),
      events_(identity_.stream, failover_, 0),
      account_(0),
      failure_(std::move(failure)) {}

// Frames in shared memory come with no word, and a lossy reader's may be withheld for a time.
Precedence Sequencer::precedence() const {
  if (failover_.in_doubt()) return failover_.retried() ? Precedence::first : Precedence::in_doubt;
  if (!connection()) return Precedence::polled;
  if (followed_ && connection()->news().end) return Precedence::first;
  const mcast::TransportReceiver& receiver = connection()->receiver();
  return receiver.borrows() || !receiver.empty() || failover_.successor() != nullptr ? Precedence::polled
                                                                                     : Precedence::idle;
}

Event Sequencer::event(Event::Kind kind, std::string message) const {
  Event made;
  made.kind = kind;
  made.source = source_;
  made.epoch = identity_.epoch;
  made.message = std::move(message);
  made.stream_name = identity_.stream;
  return made;
}

// Takes a frame from the connection, or from the next one if this has no more. Either may repeat what was
// given, and an early frame may be declared lost while it waits here.
void Sequencer::fetch() {
  for (;;) {
    if (const auto* arrival = pending_ ? nullptr : connection()->take()) pending_.emplace(arrival->id);
    if (pending_) {
      const mcast::FrameInfo& info = *connection()->held(*pending_).info;
      if (info.sequence >= next_sequence() || identity_.delivery == Delivery::worker) return;
      connection()->discard(*pending_);
      pending_.reset();
    } else if (failover_.successor() != nullptr && connection()->news().ending && connection()->exhausted()) {
      events_.before_hand_over();
      failover_.hand_over();
    } else {
      return;
    }
  }
}

bool Sequencer::due(const EventMerger::Queued& queued, bool exhausted) const {
  const mcast::StreamEvent& stream_event = queued.whole_event.stream_event;
  if (exhausted || stream_event.sequence <= next_sequence()) return true;
  if (pending_) return events_.precedes(*connection()->held(*pending_).info);
  return queued.from == connection().get() &&
         connection()->receiver().lane_sequence() >= stream_event.lane_sequence;
}

bool Sequencer::broke_off() const {
  const std::optional<Connection::Ending>& ending = connection()->news().ending;
  return !connection()->at_end() && ending && ending->cause != Ended::finished;
}

bool Sequencer::dropped() const {
  const std::optional<Connection::Ending>& ending = connection()->news().ending;
  return ending && ending->dropped;
}

std::optional<Delivered> Sequencer::next(TakeTime& time) {
  if (over()) return std::nullopt;
  if (!connection()) return take_end();
  if (!std::exchange(announced_, true)) return take_joined();
  for (;;) {
    if (const std::optional<Missed> voided = connection()->take_voided()) return take_voided(*voided);
    fetch();
    events_.absorb();
    const bool changing = failover_.successor() != nullptr || failover_.cut_off();
    const bool exhausted = !pending_ && !changing && connection()->exhausted();
    const EventMerger::Queued* queued = events_.front();
    if (queued != nullptr && due(*queued, exhausted)) {
      const std::uint64_t place = queued->whole_event.stream_event.sequence;
      if (place > next_sequence()) return take_gap(place, exhausted && broke_off());
      if (std::optional<Delivered> stream_event = take_stream_event()) return stream_event;
    } else if (group_loss_due()) {
      return take_group_loss();
    } else if (pending_) {
      const mcast::FrameInfo& info = *connection()->held(*pending_).info;
      if (events_.precedes(info) && (changing || !connection()->news().ending)) return wait_for_more();
      if (info.sequence > next_sequence()) return take_gap(info.sequence, false);
      return take_frame(*pending_, time);
    } else if (exhausted) {
      const Connection::News& news = connection()->news();
      const std::uint64_t known = news.end ? news.end->sequence : news.known_below;
      return known > next_sequence() ? take_gap(known, broke_off()) : take_end();
    } else if (failover_.successor() == nullptr && next_sequence() < outage_below_) {
      return take_gap(queued == nullptr ? outage_below_ : queued->whole_event.stream_event.sequence, true);
    } else {
      return wait_for_more();
    }
  }
}

std::nullopt_t Sequencer::wait_for_more() {
  if (failover_.cut_off() && (pending_ || connection()->exhausted())) failover_.strand();
  return std::nullopt;
}

Delivered Sequencer::take_joined() {
  Event made = event(Event::Kind::joined, identity_.publisher);
  made.description = description_;
  made.slots = std::min(connection()->slots(), connection()->welcome().slots);
  return {connection(), std::move(made)};
}

// If this worker has been cut off, the publisher tells another.
bool Sequencer::group_loss_due() const {
  const std::deque<mcast::GroupLoss>& losses = connection()->news().group_losses;
  if (losses.empty() || failover_.successor() != nullptr || failover_.cut_off()) return false;
  return !pending_ || connection()->held(*pending_).info->sequence > losses.front().missed.first;
}

Delivered Sequencer::take_group_loss() {
  const mcast::GroupLoss loss = connection()->take_group_loss();
  Event made = event(Event::Kind::group_missed);
  made.source = loss.source;
  made.missed = loss.missed;
  return {nullptr, std::move(made)};
}

// Gives nothing for a kind of stream event that this version does not know.
std::optional<Delivered> Sequencer::take_stream_event() {
  mcast::WholeEvent whole_event = events_.pop();
  const mcast::StreamEvent& stream_event = whole_event.stream_event;
  if (const std::optional<Missed> loss = stream_event.loss();
      loss && stream_event.sequence + stream_event.count > next_sequence()) {
    Delivered dropped = take_missed(
        {next_sequence(), stream_event.sequence + stream_event.count - next_sequence(), loss->cause});
    if (dropped.event) dropped.event->source = stream_event.source;
    return dropped;
  }
  Event made = event(Event::Kind::marker);
  made.source = stream_event.source;
  if (stream_event.kind == mcast::StreamEvent::kUpstreamFailed) {
    made.kind = Event::Kind::upstream_failed;
    made.message = engine::printable(whole_event.metadata["message"]);
  } else if (stream_event.kind <= static_cast<std::uint8_t>(Marker::Kind::remark)) {
    made.marker = {static_cast<Marker::Kind>(stream_event.kind), std::move(whole_event.metadata)};
  } else {
    return std::nullopt;
  }
  return Delivered{nullptr, std::move(made)};
}

std::optional<Delivered> Sequencer::take_frame(mcast::SlotId id, TakeTime& time) {
  if (const mcast::FrameInfo& info = *connection()->held(id).info;
      !identity_.sources.empty() && !std::ranges::binary_search(identity_.sources, info.source)) {
    const Missed skipped{info.sequence, 1, Missed::Cause::other_source};
    connection()->pass_over(id);
    pending_.reset();
    return take_missed(skipped);
  }
  account_.deliver(connection()->held(id), connection()->attempt(id), time.get());
  connection()->deliver(id);
  pending_.reset();
  return std::optional<Delivered>(std::in_place, connection(), id);
}

// The first run of frames before `until` that have one cause.
Delivered Sequencer::take_gap(std::uint64_t until, bool broken) {
  Missed missed{next_sequence(), until - next_sequence(), Missed::Cause::broken};
  if (next_sequence() < outage_below_) {
    missed.count = std::min(until, outage_below_) - next_sequence();
    engine::log_warning(fmt::format("{}: frames {} to {} were lost in an outage", identity_.stream,
                                    missed.first, missed.first + missed.count - 1));
  } else if (identity_.delivery == Delivery::worker || (broken && identity_.results && !dropped())) {
    missed.cause = Missed::Cause::other_worker;
  } else if (!broken && connection()->welcome().role == mcast::Role::guest) {
    missed.cause = Missed::Cause::lagged;
  } else if (!broken && is_lossy(identity_.delivery)) {
    missed.cause =
        identity_.delivery == Delivery::latest ? Missed::Cause::superseded : Missed::Cause::overrun;
    if (const std::optional<Missed> loss = connection()->receiver().next_loss(next_sequence())) {
      const bool inside = loss->first <= next_sequence();
      if (inside) missed.cause = loss->cause;
      missed.count = std::min(until, inside ? loss->first + loss->count : loss->first) - next_sequence();
    }
  }
  return take_missed(missed);
}

Delivered Sequencer::take_missed(const Missed& missed) {
  account_.miss(missed);
  return missed_event(missed, false);
}

Delivered Sequencer::take_voided(const Missed& voided) {
  account_.revoke(voided);
  return missed_event(voided, true);
}

Delivered Sequencer::missed_event(const Missed& missed, bool voided) const {
  Event made = event(Event::Kind::missed);
  made.voided = voided;
  made.missed = missed;
  return {nullptr, std::move(made)};
}

Delivered Sequencer::take_end() {
  state_ = Account::State::unknown;
  if (connection()) {
    const Connection::News& news = connection()->news();
    std::string why = news.source_failure;
    if (broke_off() && news.ending) {
      why = fmt::format("{}; {} frames arrived, {} more were lost", failover_.trouble(),
                        account_.counts().delivered, account_.counts().lost);
      if (!news.end && next_sequence() > 0)
        why += fmt::format(", and the rest is unknown after {}", next_sequence() - 1);
    }
    const bool crashed = news.end ? news.end->crashed() : news.ending && news.ending->cause != Ended::failed;
    alive_until_ = news.alive_until;
    if (crashed) crashed_at_ = news.alive_until;
    if (news.end && !crashed) state_ = why.empty() ? Account::State::finished : Account::State::failed;
    if (!why.empty())
      failure_ = fmt::format("{}: {} (publisher {}, source {})", identity_.stream, why,
                             engine::quote(identity_.publisher), source_);
    if (broke_off() && dropped() && identity_.delivery == Delivery::lossless) {
      if (const std::string ranges = loss(); !ranges.empty()) failure_ += "; " + ranges;
      abandoned_ = true;
    }
  }
  close();
  const Event::Kind kind = state_ == Account::State::finished ? Event::Kind::finished : Event::Kind::failed;
  Event last = event(kind, failure_);
  if (joined_ && state_ == Account::State::unknown) last.unknown_from = next_sequence();
  account_.seal();
  return {nullptr, std::move(last), crashed_at_};
}

void Sequencer::doze() const {
  if (connection()) connection()->receiver().doze();
}

void Sequencer::close() {
  if (const std::optional<mcast::SlotId> unseen = std::exchange(pending_, std::nullopt))
    connection()->discard(*unseen);
  failover_.close();
}

void Sequencer::resume_in(mcast::Interest& interest) const {
  interest.resume_sequence = next_sequence();
  interest.resume_stream_events = events_.resume_at();
}

void Sequencer::move_to(std::shared_ptr<Connection> successor, bool outage) {
  if (!failover_.add_successor(std::move(successor))) return;
  events_.on_successor();
  if (outage) outage_below_ = failover_.successor()->start().sequence;
}

void Sequencer::note_newcomer(const Sequencer& newcomer) {
  if (connection() && newcomer.joined_ && newcomer.source_ == source_ && !std::exchange(followed_, true))
    connection()->notify();
}

std::optional<Crash> Sequencer::crash() const {
  if (crashed_at_ == kNever) return std::nullopt;
  return Crash{source_, identity_.epoch, crashed_at_, failure()};
}

bool Sequencer::succeeds(const Crash& crash) {
  if (!joined_ || has_succeeded_ || identity_.epoch == crash.epoch || source_ != crash.source ||
      joined_at_ <= crash.time)
    return false;
  engine::log_warning(crash.failure.message + "; a new publisher has taken its place");
  return has_succeeded_ = true;
}

bool Sequencer::clogged(std::size_t slots) const {
  if (!connection() || pending_) return false;
  return connection()->lent() >= slots || (connection()->receiver().borrows() && connection()->lent() > 0 &&
                                           !connection()->receiver().empty());
}

std::string Sequencer::loss() const {
  if (written_off_) return {};
  if (abandoned_) return failure_;
  const std::uint64_t frames = account_.lost_on_the_way();
  if (identity_.delivery != Delivery::lossless || frames + events_.lost() == 0) return {};
  const std::string ranges = account_.lost_ranges();
  return fmt::format("{}: {} frames{} of publisher {}, source {}, were lost{}{}", identity_.stream, frames,
                     events_.lost() > 0 ? fmt::format(" and {} markers", events_.lost()) : "",
                     engine::quote(identity_.publisher), source_, ranges.empty() ? "" : ": ", ranges);
}

Account Sequencer::account() const {
  return {account_.tally(), identity_.publisher, source_,         identity_.epoch, state_,
          path(),           description_,        identity_.stream};
}

void Sequencer::add_to(SubscriberStats& stats) const {
  account_.add_to(stats);
  failover_.add_to(stats);
}

}  // namespace framecast::pipeline
