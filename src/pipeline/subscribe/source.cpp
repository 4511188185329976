#include "pipeline/subscribe/source.hpp"

#include "engine/fail.hpp"
#include "engine/log.hpp"

namespace framecast::pipeline {
namespace {

using Ended = mcast::Session::Cause;

// The rest wait in the feed, which has a limit.
constexpr std::size_t kMostNotes = 64;

void add_packets(SubscriberStats& stats, const mcast::ReceiverCounters& counters) {
  stats.fragments += counters.fragments;
  stats.repair_fragments += counters.repair_fragments;
  stats.duplicate_packets += counters.duplicates;
  stats.rejected_packets += counters.rejected;
}

}  // namespace

Source::Source(Identity identity, std::shared_ptr<Feed> feed, std::vector<std::shared_ptr<Feed>>& retired)
    : identity_(std::move(identity)),
      retired_(retired),
      feed_(std::move(feed)),
      path_(feed_->path()),
      source_(feed_->source()),
      joined_(true),
      next_sequence_(feed_->start().sequence),
      next_note_(feed_->start().notes),
      feed_note_(next_note_),
      ledger_(next_sequence_) {}

Source::Source(Identity identity, std::string failure, std::vector<std::shared_ptr<Feed>>& retired)
    : identity_(std::move(identity)), retired_(retired), failure_(std::move(failure)), ledger_(0) {}

Event Source::event(Event::Kind kind, std::string message) const {
  Event made;
  made.kind = kind;
  made.source = source_;
  made.epoch = identity_.epoch;
  made.message = std::move(message);
  return made;
}

// While it changes feeds, both feeds bring the same notes.
void Source::absorb(Feed& feed, std::uint32_t& number, std::size_t most) {
  std::deque<mcast::Notice>& notices = feed.news().notices;
  for (; !notices.empty() && notes_.size() < most; notices.pop_front(), ++number) {
    const std::int32_t ahead =
        mcast::distance(next_note_ + static_cast<std::uint32_t>(notes_.size()), number);
    const bool alone = &feed == feed_.get() || (feed_->news().ending && feed_->news().notices.empty());
    if (ahead > 0 && (!notes_.empty() || !alone)) return;
    if (ahead > 0) {
      engine::log_warning(fmt::format("{}: {} markers were lost in an outage", identity_.stream, ahead));
      next_note_ = number;
    }
    if (ahead >= 0) notes_.push_back({std::move(notices.front()), &feed});
  }
}

// Takes a frame from the feed, or from the next one if this has no more. Either may repeat what was given.
void Source::fetch() {
  while (!pending_) {
    pending_ = feed_->take();
    if (pending_) {
      const mcast::FrameInfo& info = *feed_->held(*pending_).info;
      if (info.sequence >= next_sequence_ || identity_.delivery == Delivery::worker) return;
      feed_->discard(*pending_);
      pending_.reset();
    } else if (successor_ && feed_->news().ending && feed_->exhausted()) {
      absorb(*feed_, feed_note_, SIZE_MAX);
      retire(std::exchange(feed_, std::move(successor_)));
      feed_note_ = successor_note_;
    } else {
      return;
    }
  }
}

bool Source::due(const Noted& noted, bool exhausted) const {
  const mcast::Note& note = noted.notice.note;
  if (exhausted || note.sequence <= next_sequence_) return true;
  if (pending_) return mcast::distance(next_note_, feed_->held(*pending_).info->notes) > 0;
  return noted.from == feed_.get() && feed_->inlet().turn() >= note.turn;
}

bool Source::broke_off() const {
  const std::optional<Feed::Ending>& ending = feed_->news().ending;
  return !feed_->at_end() && ending && ending->cause != Ended::finished;
}

std::optional<Delivered> Source::next() {
  if (over()) return std::nullopt;
  if (!feed_) return take_end();
  if (!std::exchange(announced_, true)) {
    return Delivered{feed_, 0, event(Event::Kind::joined, identity_.publisher)};
  }
  for (;;) {
    fetch();
    absorb(*feed_, feed_note_, kMostNotes);
    if (successor_) absorb(*successor_, successor_note_, kMostNotes);
    const bool exhausted = !pending_ && !successor_ && !cut_off() && feed_->exhausted();
    if (!notes_.empty() && due(notes_.front(), exhausted)) {
      const std::uint64_t place = notes_.front().notice.note.sequence;
      if (place > next_sequence_) return take_gap(place, exhausted && broke_off());
      if (std::optional<Delivered> note = take_note()) return note;
    } else if (pending_) {
      const mcast::FrameInfo& info = *feed_->held(*pending_).info;
      const bool notes_may_come = successor_ || cut_off() || !feed_->news().ending;
      if (mcast::distance(next_note_, info.notes) > 0 && notes_may_come) return wait_for_more();
      return info.sequence > next_sequence_ ? take_gap(info.sequence, false) : take_frame(*pending_);
    } else if (exhausted) {
      const Feed::News& news = feed_->news();
      const std::uint64_t known = news.end ? news.end->sequence : news.known_below;
      return known > next_sequence_ ? take_gap(known, broke_off()) : take_end();
    } else if (!successor_ && next_sequence_ < outage_below_) {
      return take_gap(notes_.empty() ? outage_below_ : notes_.front().notice.note.sequence, true);
    } else {
      return wait_for_more();
    }
  }
}

// Gives nothing for a kind of note that this version does not know.
std::optional<Delivered> Source::take_note() {
  mcast::Notice notice = std::move(notes_.front().notice);
  notes_.pop_front();
  ++next_note_;
  const mcast::Note& note = notice.note;
  if (note.kind == mcast::Note::kDropped && note.sequence + note.count > next_sequence_) {
    Delivered dropped =
        take_missed({next_sequence_, note.sequence + note.count - next_sequence_, Missed::Cause::source});
    if (dropped.event) dropped.event->source = note.source;
    return dropped;
  }
  if (note.kind > static_cast<std::uint8_t>(Marker::Kind::remark)) return std::nullopt;
  Event made = event(Event::Kind::marker);
  made.source = note.source;
  made.marker = {static_cast<Marker::Kind>(note.kind), std::move(notice.metadata)};
  return Delivered{nullptr, 0, std::move(made)};
}

Delivered Source::take_frame(mcast::SlotId id) {
  const mcast::Inlet::Arrival& arrival = feed_->held(id);
  if (arrival.info->sequence == next_sequence_) {
    ledger_.deliver();
    ++next_sequence_;
  }
  constexpr double kSecond = 1e9;  // In doubles, as a capture time can be anything.
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  latency_.add((static_cast<double>(now.count()) - static_cast<double>(arrival.info->capture_ns)) / kSecond);
  extras_.bytes += arrival.info->bytes;
  extras_.redelivered += arrival.info->attempt > 1 ? 1 : 0;
  extras_.copied += arrival.copied ? 1 : 0;
  pending_.reset();
  return {feed_, id};
}

// The first run of frames before `until` that have one cause.
Delivered Source::take_gap(std::uint64_t until, bool broken) {
  Missed missed{next_sequence_, until - next_sequence_, Missed::Cause::broken};
  if (next_sequence_ < outage_below_) {
    missed.count = std::min(until, outage_below_) - next_sequence_;
    engine::log_warning(fmt::format("{}: frames {} to {} were lost in an outage", identity_.stream,
                                    missed.first, missed.first + missed.count - 1));
  } else if (identity_.delivery == Delivery::worker) {
    missed.cause = Missed::Cause::other_worker;
  } else if (!broken && is_lossy(identity_.delivery)) {
    missed.cause =
        identity_.delivery == Delivery::latest ? Missed::Cause::superseded : Missed::Cause::overrun;
    if (const std::optional<Missed> loss = feed_->inlet().next_loss(next_sequence_)) {
      const bool inside = loss->first <= next_sequence_;
      if (inside) missed.cause = loss->cause;
      missed.count = std::min(until, inside ? loss->first + loss->count : loss->first) - next_sequence_;
    }
  }
  return take_missed(missed);
}

Delivered Source::take_missed(const Missed& missed) {
  ledger_.miss(missed);
  if (missed.lost()) {
    (missed.cause == Missed::Cause::source    ? lost_.source
     : missed.cause == Missed::Cause::network ? lost_.network
                                              : lost_.broken) += missed.count;
  }
  next_sequence_ += missed.count;
  Event made = event(Event::Kind::missed);
  made.missed = missed;
  return {nullptr, 0, std::move(made)};
}

Delivered Source::take_end() {
  state_ = Account::State::unknown;
  if (feed_) {
    const Feed::News& news = feed_->news();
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
  }
  close();
  const Event::Kind kind = state_ == Account::State::finished ? Event::Kind::finished : Event::Kind::failed;
  Event last = event(kind, failure_);
  if (joined_ && state_ == Account::State::unknown) last.unknown_from = next_sequence_;
  ledger_.seal();
  return {nullptr, 0, std::move(last), crashed_at_ == kNever ? std::nullopt : std::optional(crashed_at_)};
}

void Source::doze() {
  if (feed_) feed_->inlet().doze();
}

void Source::retire(std::shared_ptr<Feed> feed) {
  if (!feed) return;
  feed->leave();
  add_packets(extras_, feed->news().counters);
  retired_.push_back(std::move(feed));
}

void Source::close() {
  if (const std::optional<mcast::SlotId> unseen = std::exchange(pending_, std::nullopt))
    feed_->discard(*unseen);
  retire(std::move(feed_));
  retire(std::move(successor_));
}

bool Source::concluded() const {
  if (!feed_) return true;
  const Feed::News& news = (successor_ ? successor_ : feed_)->news();
  return news.end ? !news.end->crashed() : news.ending && news.ending->cause == Ended::failed;
}

bool Source::clogged(std::size_t slots) const {
  if (!feed_ || pending_) return false;
  return feed_->lent() >= slots || (feed_->inlet().borrows() && feed_->lent() > 0 && !feed_->inlet().empty());
}

Account Source::account() const {
  return {ledger_.tally(), identity_.publisher, source_, identity_.epoch, state_, path_};
}

void Source::add_to(control::Counters& counters) const {
  counters.lost.source += lost_.source;
  counters.lost.network += lost_.network;
  counters.lost.broken += lost_.broken;
  counters.latency.seconds += latency_.seconds;
  std::ranges::transform(counters.latency.counts, latency_.counts, counters.latency.counts.begin(),
                         std::plus());
}

void Source::add_to(SubscriberStats& stats) const {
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
  if (feed_) add_packets(stats, feed_->news().counters);
  if (successor_) add_packets(stats, successor_->news().counters);
}

}  // namespace framecast::pipeline
