#include "pipeline/subscribe/source.hpp"

#include <fmt/ranges.h>

#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/text.hpp"

namespace framecast::pipeline {
namespace {

using Ended = mcast::Session::Cause;

// The rest wait in the feed, which has a limit.
constexpr std::size_t kMostNotes = 64;
constexpr std::size_t kMostNamedRanges = 8;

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
      description_(feed_->description()),
      source_(feed_->welcome().source),
      joined_(true),
      outage_below_(identity_.from_first ? feed_->start().sequence : 0),
      next_sequence_(feed_->start().sequence - outage_below_),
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
      lost_markers_ += static_cast<std::uint64_t>(ahead);
      next_note_ = number;
    }
    feed.news().notice_bytes -= notices.front().bytes;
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
  if (!std::exchange(announced_, true)) return take_joined();
  for (;;) {
    fetch();
    absorb(*feed_, feed_note_, kMostNotes);
    if (successor_) absorb(*successor_, successor_note_, kMostNotes);
    const bool exhausted = !pending_ && !successor_ && !cut_off() && feed_->exhausted();
    if (!notes_.empty() && due(notes_.front(), exhausted)) {
      const std::uint64_t place = notes_.front().notice.note.sequence;
      if (place > next_sequence_) return take_gap(place, exhausted && broke_off());
      if (std::optional<Delivered> note = take_note()) return note;
    } else if (group_loss_due()) {
      return take_group_loss();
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

Delivered Source::take_joined() {
  Event made = event(Event::Kind::joined, identity_.publisher);
  made.description = description_;
  made.slots = std::min(feed_->slots(), feed_->welcome().slots);
  return {feed_, 0, std::move(made)};
}

// If this worker has been cut off, the publisher tells another.
bool Source::group_loss_due() const {
  const std::deque<mcast::GroupLoss>& losses = feed_->news().group_losses;
  if (losses.empty() || successor_ || cut_off()) return false;
  return !pending_ || feed_->held(*pending_).info->sequence > losses.front().missed.first;
}

Delivered Source::take_group_loss() {
  const mcast::GroupLoss loss = feed_->take_group_loss();
  Event made = event(Event::Kind::group_missed);
  made.source = loss.source;
  made.missed = loss.missed;
  return {nullptr, 0, std::move(made)};
}

// Gives nothing for a kind of note that this version does not know.
std::optional<Delivered> Source::take_note() {
  mcast::Notice notice = std::move(notes_.front().notice);
  notes_.pop_front();
  ++next_note_;
  const mcast::Note& note = notice.note;
  if (const std::optional<Missed> loss = note.loss(); loss && note.sequence + note.count > next_sequence_) {
    Delivered dropped =
        take_missed({next_sequence_, note.sequence + note.count - next_sequence_, loss->cause});
    if (dropped.event) dropped.event->source = note.source;
    return dropped;
  }
  Event made = event(Event::Kind::marker);
  made.source = note.source;
  if (note.kind == mcast::Note::kUpstreamFailed) {
    made.kind = Event::Kind::upstream_failed;
    made.message = engine::printable(notice.metadata["message"]);
  } else if (note.kind <= static_cast<std::uint8_t>(Marker::Kind::remark)) {
    made.marker = {static_cast<Marker::Kind>(note.kind), std::move(notice.metadata)};
  } else {
    return std::nullopt;
  }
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
  extras_.redelivered += feed_->attempt(id) > 1 ? 1 : 0;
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
  } else if (!broken && feed_->welcome().role == mcast::Role::guest) {
    missed.cause = Missed::Cause::lagged;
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
  if (missed.lost()) lost_[missed.cause] += missed.count;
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

void Source::doze() {
  if (feed_) feed_->inlet().doze();
}

void Source::retire(std::shared_ptr<Feed> feed) {
  if (!feed) return;
  feed->leave_when_released();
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

std::string Source::loss() const {
  if (written_off_) return {};
  if (abandoned_) return failure_;
  const std::uint64_t frames = lost_.all() - lost_.source;
  if (identity_.delivery != Delivery::lossless || frames + lost_markers_ == 0) return {};
  std::vector<std::string> ranges;
  std::uint64_t listed = 0;
  for (const Missed& missed : ledger_.tally().missed) {
    if (missed.cause == Missed::Cause::source || ranges.size() == kMostNamedRanges) continue;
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

Account Source::account() const {
  return {ledger_.tally(), identity_.publisher, source_, identity_.epoch, state_, path_, description_};
}

void Source::add_to(control::Counters& counters) const {
  for (control::Losses lost = lost_; const Missed::Cause cause : control::kLosses)
    counters.lost[cause] += lost[cause];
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
