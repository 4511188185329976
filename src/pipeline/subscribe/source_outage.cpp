// A source whose feed has broken: whether to join again, the change of feeds, and who takes its place.
#include "engine/log.hpp"
#include "pipeline/subscribe/source.hpp"

namespace framecast::pipeline {

std::nullopt_t Source::wait_for_more() {
  if (cut_off() && !stranded() && (pending_ || feed_->exhausted())) stranded_at_ = Clock::now();
  return std::nullopt;
}

bool Source::cut_off() const {
  if (!can_rejoin()) return false;
  const std::optional<Feed::Ending>& ending = feed_->news().ending;
  return ending && ending->cause == mcast::Session::Cause::broken && !feed_->at_end();
}

bool Source::in_doubt() const {
  if (!feed_) return false;
  const std::optional<mcast::End>& end = feed_->news().end;
  return given_up_ || cut_off() || (end && end->crashed());
}

std::string Source::trouble() const {
  const std::optional<Feed::Ending>& ending = feed_->news().ending;
  return ending && !ending->why.empty() ? ending->why : "the publisher went away while it was out of reach";
}

void Source::resume_in(mcast::Interest& interest) const {
  interest.resume_sequence = next_sequence_;
  // The old feed keeps those that it already has.
  const std::size_t unabsorbed = feed_ ? feed_->news().notices.size() : 0;
  interest.resume_notes = feed_note_ + static_cast<std::uint32_t>(unabsorbed);
}

void Source::move_to(std::shared_ptr<Feed> feed, bool outage) {
  if (!can_rejoin()) {
    retire(std::move(feed));
    return;
  }
  feed_->leave();
  successor_ = std::move(feed);
  successor_note_ = successor_->start().notes;
  path_ = successor_->path();
  if (outage) outage_below_ = successor_->start().sequence;
  stranded_at_ = kNever;
  retried_ = false;
}

void Source::rejoin_failed(bool gone, Duration limit) {
  retried_ = stranded() && !gone;
  if (!can_rejoin() || (!gone && Clock::now() < deadline_after(stranded_at_, limit))) return;
  given_up_ = true;
  stranded_at_ = kNever;
  feed_->leave();
}

std::optional<Crash> Source::crash() const {
  if (crashed_at_ == kNever) return std::nullopt;
  return Crash{source_, identity_.epoch, crashed_at_, failure_};
}

bool Source::succeeds(const Crash& crash) {
  if (!joined_ || in_office_ || identity_.epoch == crash.epoch || source_ != crash.source ||
      joined_at_ <= crash.time)
    return false;
  engine::log_warning(crash.message + "; a new publisher has taken its place");
  return in_office_ = true;
}

}  // namespace framecast::pipeline
