#include "pipeline/subscribe/failover.hpp"

namespace framecast::pipeline {
namespace {

void add_packets(mcast::ReceiverCounters& sum, const std::shared_ptr<Connection>& connection) {
  if (!connection) return;
  const mcast::ReceiverCounters more = connection->receiver().counters();
  sum.fragments += more.fragments;
  sum.repair_fragments += more.repair_fragments;
  sum.duplicates += more.duplicates;
  sum.rejected += more.rejected;
}

}  // namespace

bool Failover::concluded() const {
  if (!current_) return true;
  const Connection::News& news = (successor_ ? successor_ : current_)->news();
  return news.end ? !news.end->crashed() : news.ending && news.ending->cause == mcast::Session::Cause::failed;
}

std::string Failover::trouble() const {
  const std::optional<Connection::Ending>& ending = current_->news().ending;
  return ending && !ending->why.empty() ? ending->why : "the publisher went away while it was out of reach";
}

void Failover::add_to(SubscriberStats& stats) const {
  mcast::ReceiverCounters sum = earlier_;
  add_packets(sum, current_);
  add_packets(sum, successor_);
  stats.fragments += sum.fragments;
  stats.repair_fragments += sum.repair_fragments;
  stats.duplicate_packets += sum.duplicates;
  stats.rejected_packets += sum.rejected;
}

bool Failover::add_successor(std::shared_ptr<Connection> connection) {
  if (!can_rejoin()) {
    retire(std::move(connection));
    return false;
  }
  current_->leave();
  successor_ = std::move(connection);
  path_ = successor_->path();
  stranded_at_ = kNever;
  retried_ = false;
  current_->notify();
  return true;
}

void Failover::rejoin_failed(bool gone, Duration limit) {
  retried_ = stranded() && !gone;
  if (!can_rejoin() || (!gone && current_->time() < deadline_after(stranded_at_, limit))) return;
  give_up();
}

void Failover::give_up() {
  if (!current_) return;
  given_up_ = true;
  stranded_at_ = kNever;
  if (successor_) successor_->leave();
  current_->leave();
  current_->notify();
}

void Failover::close() {
  if (current_) current_->listen(nullptr);
  retire(std::move(current_));
  retire(std::move(successor_));
}

void Failover::retire(std::shared_ptr<Connection> connection) {
  if (!connection) return;
  connection->leave_when_released();
  add_packets(earlier_, connection);
  retired_.push_back(std::move(connection));
}

}  // namespace framecast::pipeline
