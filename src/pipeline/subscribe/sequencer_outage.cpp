// A sequencer whose connection has broken: whether to join again, the change of connections, and who takes
// its place.
#include "engine/log.hpp"
#include "pipeline/subscribe/sequencer.hpp"

namespace framecast::pipeline {

std::nullopt_t Sequencer::wait_for_more() {
  if (cut_off() && !stranded() && (pending_ || connection_->exhausted())) stranded_at_ = connection_->time();
  return std::nullopt;
}

bool Sequencer::cut_off() const {
  if (!can_rejoin()) return false;
  const std::optional<Connection::Ending>& ending = connection_->news().ending;
  return ending && ending->cause == mcast::Session::Cause::broken && !connection_->at_end();
}

bool Sequencer::in_doubt() const {
  if (!connection_) return false;
  const std::optional<mcast::End>& end = connection_->news().end;
  return given_up_ || cut_off() || (end && end->crashed());
}

std::string Sequencer::trouble() const {
  const std::optional<Connection::Ending>& ending = connection_->news().ending;
  return ending && !ending->why.empty() ? ending->why : "the publisher went away while it was out of reach";
}

void Sequencer::resume_in(mcast::Interest& interest) const {
  interest.resume_sequence = next_sequence_;
  // The old connection keeps those that it already has.
  const std::size_t unabsorbed = connection_ ? connection_->news().whole_events.size() : 0;
  interest.resume_stream_events = connection_stream_event_ + static_cast<std::uint32_t>(unabsorbed);
}

void Sequencer::move_to(std::shared_ptr<Connection> connection, bool outage) {
  if (!can_rejoin()) {
    retire(std::move(connection));
    return;
  }
  connection_->leave();
  successor_ = std::move(connection);
  successor_stream_event_ = successor_->start().stream_events;
  path_ = successor_->path();
  if (outage) outage_below_ = successor_->start().sequence;
  stranded_at_ = kNever;
  retried_ = false;
}

void Sequencer::rejoin_failed(bool gone, Duration limit) {
  retried_ = stranded() && !gone;
  if (!can_rejoin() || (!gone && connection_->time() < deadline_after(stranded_at_, limit))) return;
  given_up_ = true;
  stranded_at_ = kNever;
  connection_->leave();
}

std::optional<Crash> Sequencer::crash() const {
  if (crashed_at_ == kNever) return std::nullopt;
  return Crash{source_, identity_.epoch, crashed_at_, failure()};
}

bool Sequencer::succeeds(const Crash& crash) {
  if (!joined_ || in_office_ || identity_.epoch == crash.epoch || source_ != crash.source ||
      joined_at_ <= crash.time)
    return false;
  engine::log_warning(crash.failure.message + "; a new publisher has taken its place");
  return in_office_ = true;
}

}  // namespace framecast::pipeline
