#include "pipeline/subscribe/sequencer.hpp"

#include <fmt/ranges.h>

#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/text.hpp"

namespace framecast::pipeline {
namespace {

using Ended = mcast::Session::Cause;

// The rest wait in the connection, which has a limit.
constexpr std::size_t kMaxStreamEvents = 64;
constexpr std::size_t kMaxNamedRanges = 8;

void add_packets(SubscriberStats& stats, const mcast::ReceiverCounters& counters) {
  stats.fragments += counters.fragments;
  stats.repair_fragments += counters.repair_fragments;
  stats.duplicate_packets += counters.duplicates;
  stats.rejected_packets += counters.rejected;
}

}  // namespace

Sequencer::Sequencer(Identity identity, std::shared_ptr<Connection> connection,
                     std::vector<std::shared_ptr<Connection>>& retired)
    : identity_(std::move(identity)),
      retired_(retired),
      connection_(std::move(connection)),
      path_(connection_->path()),
      description_(connection_->description()),
      source_(connection_->welcome().source),
      joined_(true),
      joined_at_(connection_->time()),
      outage_below_(identity_.from_first ? connection_->start().sequence : 0),
      next_sequence_(connection_->start().sequence - outage_below_),
      next_stream_event_(connection_->start().stream_events),
      connection_stream_event_(next_stream_event_),
      ledger_(next_sequence_) {}

Sequencer::Sequencer(Identity identity, std::string failure,
                     std::vector<std::shared_ptr<Connection>>& retired)
    : identity_(std::move(identity)), retired_(retired), failure_(std::move(failure)), ledger_(0) {}

Event Sequencer::event(Event::Kind kind, std::string message) const {
  Event made;
  made.kind = kind;
  made.source = source_;
  made.epoch = identity_.epoch;
  made.message = std::move(message);
  return made;
}

// While it changes connections, both connections bring the same stream events.
void Sequencer::absorb(Connection& connection, std::uint32_t& number, std::size_t most) {
  std::deque<mcast::WholeEvent>& whole_events = connection.news().whole_events;
  for (; !whole_events.empty() && stream_events_.size() < most; whole_events.pop_front(), ++number) {
    const std::int32_t ahead =
        mcast::distance(next_stream_event_ + static_cast<std::uint32_t>(stream_events_.size()), number);
    const bool alone = &connection == connection_.get() ||
                       (connection_->news().ending && connection_->news().whole_events.empty());
    if (ahead > 0 && (!stream_events_.empty() || !alone)) return;
    if (ahead > 0) {
      engine::log_warning(fmt::format("{}: {} markers were lost in an outage", identity_.stream, ahead));
      lost_markers_ += static_cast<std::uint64_t>(ahead);
      next_stream_event_ = number;
    }
    connection.news().whole_event_bytes -= whole_events.front().bytes;
    if (ahead >= 0) stream_events_.push_back({std::move(whole_events.front()), &connection});
  }
}

// Takes a frame from the connection, or from the next one if this has no more. Either may repeat what was
// given.
void Sequencer::fetch() {
  while (!pending_) {
    pending_ = connection_->take();
    if (pending_) {
      const mcast::FrameInfo& info = *connection_->held(*pending_).info;
      if (info.sequence >= next_sequence_ || identity_.delivery == Delivery::worker) return;
      connection_->discard(*pending_);
      pending_.reset();
    } else if (successor_ && connection_->news().ending && connection_->exhausted()) {
      absorb(*connection_, connection_stream_event_, SIZE_MAX);
      retire(std::exchange(connection_, std::move(successor_)));
      connection_stream_event_ = successor_stream_event_;
    } else {
      return;
    }
  }
}

bool Sequencer::due(const Queued& queued, bool exhausted) const {
  const mcast::StreamEvent& stream_event = queued.whole_event.stream_event;
  if (exhausted || stream_event.sequence <= next_sequence_) return true;
  if (pending_)
    return mcast::distance(next_stream_event_, connection_->held(*pending_).info->stream_events) > 0;
  return queued.from == connection_.get() &&
         connection_->receiver().lane_sequence() >= stream_event.lane_sequence;
}

bool Sequencer::broke_off() const {
  const std::optional<Connection::Ending>& ending = connection_->news().ending;
  return !connection_->at_end() && ending && ending->cause != Ended::finished;
}

std::optional<Delivered> Sequencer::next() {
  if (over()) return std::nullopt;
  if (!connection_) return take_end();
  if (!std::exchange(announced_, true)) return take_joined();
  for (;;) {
    fetch();
    absorb(*connection_, connection_stream_event_, kMaxStreamEvents);
    if (successor_) absorb(*successor_, successor_stream_event_, kMaxStreamEvents);
    const bool exhausted = !pending_ && !successor_ && !cut_off() && connection_->exhausted();
    if (!stream_events_.empty() && due(stream_events_.front(), exhausted)) {
      const std::uint64_t place = stream_events_.front().whole_event.stream_event.sequence;
      if (place > next_sequence_) return take_gap(place, exhausted && broke_off());
      if (std::optional<Delivered> stream_event = take_stream_event()) return stream_event;
    } else if (group_loss_due()) {
      return take_group_loss();
    } else if (pending_) {
      const mcast::FrameInfo& info = *connection_->held(*pending_).info;
      const bool stream_events_may_come = successor_ || cut_off() || !connection_->news().ending;
      if (mcast::distance(next_stream_event_, info.stream_events) > 0 && stream_events_may_come)
        return wait_for_more();
      return info.sequence > next_sequence_ ? take_gap(info.sequence, false) : take_frame(*pending_);
    } else if (exhausted) {
      const Connection::News& news = connection_->news();
      const std::uint64_t known = news.end ? news.end->sequence : news.known_below;
      return known > next_sequence_ ? take_gap(known, broke_off()) : take_end();
    } else if (!successor_ && next_sequence_ < outage_below_) {
      return take_gap(
          stream_events_.empty() ? outage_below_ : stream_events_.front().whole_event.stream_event.sequence,
          true);
    } else {
      return wait_for_more();
    }
  }
}

Delivered Sequencer::take_joined() {
  Event made = event(Event::Kind::joined, identity_.publisher);
  made.description = description_;
  made.slots = std::min(connection_->slots(), connection_->welcome().slots);
  return {connection_, 0, std::move(made)};
}

// If this worker has been cut off, the publisher tells another.
bool Sequencer::group_loss_due() const {
  const std::deque<mcast::GroupLoss>& losses = connection_->news().group_losses;
  if (losses.empty() || successor_ || cut_off()) return false;
  return !pending_ || connection_->held(*pending_).info->sequence > losses.front().missed.first;
}

Delivered Sequencer::take_group_loss() {
  const mcast::GroupLoss loss = connection_->take_group_loss();
  Event made = event(Event::Kind::group_missed);
  made.source = loss.source;
  made.missed = loss.missed;
  return {nullptr, 0, std::move(made)};
}

// Gives nothing for a kind of stream event that this version does not know.
std::optional<Delivered> Sequencer::take_stream_event() {
  mcast::WholeEvent whole_event = std::move(stream_events_.front().whole_event);
  stream_events_.pop_front();
  ++next_stream_event_;
  const mcast::StreamEvent& stream_event = whole_event.stream_event;
  if (const std::optional<Missed> loss = stream_event.loss();
      loss && stream_event.sequence + stream_event.count > next_sequence_) {
    Delivered dropped = take_missed(
        {next_sequence_, stream_event.sequence + stream_event.count - next_sequence_, loss->cause});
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
  return Delivered{nullptr, 0, std::move(made)};
}

Delivered Sequencer::take_frame(mcast::SlotId id) {
  const mcast::TransportReceiver::Arrival& arrival = connection_->held(id);
  if (arrival.info->sequence == next_sequence_) {
    ledger_.deliver();
    ++next_sequence_;
  }
  constexpr double kSecond = 1e9;  // In doubles, as a capture time can be anything.
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  latency_.add((static_cast<double>(now.count()) - static_cast<double>(arrival.info->capture_ns)) / kSecond);
  extras_.bytes += arrival.info->bytes;
  extras_.redelivered += connection_->attempt(id) > 1 ? 1 : 0;
  extras_.copied += arrival.copied ? 1 : 0;
  pending_.reset();
  return {connection_, id};
}

// The first run of frames before `until` that have one cause.
Delivered Sequencer::take_gap(std::uint64_t until, bool broken) {
  Missed missed{next_sequence_, until - next_sequence_, Missed::Cause::broken};
  if (next_sequence_ < outage_below_) {
    missed.count = std::min(until, outage_below_) - next_sequence_;
    engine::log_warning(fmt::format("{}: frames {} to {} were lost in an outage", identity_.stream,
                                    missed.first, missed.first + missed.count - 1));
  } else if (identity_.delivery == Delivery::worker) {
    missed.cause = Missed::Cause::other_worker;
  } else if (!broken && connection_->welcome().role == mcast::Role::guest) {
    missed.cause = Missed::Cause::lagged;
  } else if (!broken && is_lossy(identity_.delivery)) {
    missed.cause =
        identity_.delivery == Delivery::latest ? Missed::Cause::superseded : Missed::Cause::overrun;
    if (const std::optional<Missed> loss = connection_->receiver().next_loss(next_sequence_)) {
      const bool inside = loss->first <= next_sequence_;
      if (inside) missed.cause = loss->cause;
      missed.count = std::min(until, inside ? loss->first + loss->count : loss->first) - next_sequence_;
    }
  }
  return take_missed(missed);
}

Delivered Sequencer::take_missed(const Missed& missed) {
  ledger_.miss(missed);
  if (missed.lost()) lost_[missed.cause] += missed.count;
  next_sequence_ += missed.count;
  Event made = event(Event::Kind::missed);
  made.missed = missed;
  return {nullptr, 0, std::move(made)};
}

Delivered Sequencer::take_end() {
  state_ = Account::State::unknown;
  if (connection_) {
    const Connection::News& news = connection_->news();
    std::string why = news.source_failure;
    if (broke_off() && news.ending) {
      why = fmt::format("{}; {} frames arrived, {} more were lost", trouble(), ledger_.counts().delivered,
                        ledger_.counts().lost);
      if (!news.end && next_sequence_ > 0)
        why += fmt::format(", and the rest is unknown after {}", next_sequence_ - 1);
    }
    const bool crashed = news.end ? news.end->crashed() : news.ending && news.ending->cause != Ended::failed;
    if (crashed) crashed_at_ = news.alive_until;
    if (news.end && !crashed) state_ = why.empty() ? Account::State::finished : Account::State::failed;
    if (!why.empty())
      failure_ = fmt::format("{}: {} (publisher {}, source {})", identity_.stream, why,
                             engine::quote(identity_.publisher), source_);
    if (broke_off() && news.ending && news.ending->dropped && identity_.delivery == Delivery::lossless) {
      if (const std::string ranges = loss(); !ranges.empty()) failure_ += "; " + ranges;
      abandoned_ = true;
    }
  }
  close();
  const Event::Kind kind = state_ == Account::State::finished ? Event::Kind::finished : Event::Kind::failed;
  Event last = event(kind, failure_);
  if (joined_ && state_ == Account::State::unknown) last.unknown_from = next_sequence_;
  ledger_.seal();
  return {nullptr, 0, std::move(last), crashed_at_ == kNever ? std::nullopt : std::optional(crashed_at_)};
}

void Sequencer::doze() {
  if (connection_) connection_->receiver().doze();
}

void Sequencer::retire(std::shared_ptr<Connection> connection) {
  if (!connection) return;
  connection->leave_when_released();
  add_packets(extras_, connection->news().counters);
  retired_.push_back(std::move(connection));
}

void Sequencer::close() {
  if (const std::optional<mcast::SlotId> unseen = std::exchange(pending_, std::nullopt))
    connection_->discard(*unseen);
  retire(std::move(connection_));
  retire(std::move(successor_));
}

bool Sequencer::concluded() const {
  if (!connection_) return true;
  const Connection::News& news = (successor_ ? successor_ : connection_)->news();
  return news.end ? !news.end->crashed() : news.ending && news.ending->cause == Ended::failed;
}

bool Sequencer::clogged(std::size_t slots) const {
  if (!connection_ || pending_) return false;
  return connection_->lent() >= slots ||
         (connection_->receiver().borrows() && connection_->lent() > 0 && !connection_->receiver().empty());
}

std::string Sequencer::loss() const {
  if (written_off_) return {};
  if (abandoned_) return failure_;
  const std::uint64_t frames = lost_.all() - lost_.source;
  if (identity_.delivery != Delivery::lossless || frames + lost_markers_ == 0) return {};
  std::vector<std::string> ranges;
  std::uint64_t listed = 0;
  for (const Missed& missed : ledger_.tally().missed) {
    if (missed.cause == Missed::Cause::source || ranges.size() == kMaxNamedRanges) continue;
    const std::string last = missed.count > 1 ? fmt::format("-{}", missed.first + missed.count - 1) : "";
    ranges.push_back(fmt::format("{}{} ({})", missed.first, last, to_string(missed.cause)));
    listed += missed.count;
  }
  if (listed < frames) ranges.push_back(fmt::format("and {} more", frames - listed));
  return fmt::format("{}: {} frames{} of publisher {}, source {}, were lost{}{}", identity_.stream, frames,
                     lost_markers_ > 0 ? fmt::format(" and {} markers", lost_markers_) : "",
                     engine::quote(identity_.publisher), source_, ranges.empty() ? "" : ": ",
                     fmt::join(ranges, ", "));
}

Account Sequencer::account() const {
  return {ledger_.tally(), identity_.publisher, source_, identity_.epoch, state_, path_, description_};
}

void Sequencer::add_to(control::Counters& counters) const {
  for (control::Losses lost = lost_; const Missed::Cause cause : control::kLosses)
    counters.lost[cause] += lost[cause];
  counters.latency.seconds += latency_.seconds;
  std::ranges::transform(counters.latency.counts, latency_.counts, counters.latency.counts.begin(),
                         std::plus());
}

void Sequencer::add_to(SubscriberStats& stats) const {
  const Tally& counts = ledger_.counts();
  stats.published += counts.published;
  stats.delivered += counts.delivered;
  stats.skipped += counts.skipped;
  stats.lost += counts.lost;
  stats.bytes += extras_.bytes;
  stats.redelivered += extras_.redelivered;
  stats.copied += extras_.copied;
  add_packets(stats, {extras_.fragments, extras_.repair_fragments, extras_.duplicate_packets,
                      extras_.rejected_packets});
  if (connection_) add_packets(stats, connection_->news().counters);
  if (successor_) add_packets(stats, successor_->news().counters);
}

}  // namespace framecast::pipeline
