#pragma once

#include <list>

#include "pipeline/subscribe/sequencer.hpp"

namespace framecast::pipeline {

/// A subscriber's sequencers, one for each publisher that it has had, and the sums of their accounts. Of the
/// oldest that are over it keeps only those sums. Every member needs the inbox's lock.
class SequencerSet : Immovable {
 public:
  /// `start` is a connection, or why there is none.
  template <class Start>
  Sequencer& add(const Sequencer::Identity& identity, Start start) {
    forget_oldest();
    Sequencer& newcomer = all_.emplace_back(identity, std::move(start), retired_);
    by_epoch_[identity.epoch] = &newcomer;
    for (Sequencer* sequencer : active_) sequencer->note_newcomer(newcomer);
    active_.push_back(&newcomer);
    round_robin_.add(newcomer);
    return newcomer;
  }
  /// Its last event has been given.
  void deactivate(Sequencer& sequencer) { std::erase(active_, &sequencer); }

  /// Oldest first, as are the active ones.
  std::list<Sequencer>& all() { return all_; }
  [[nodiscard]] const std::vector<Sequencer*>& active() const { return active_; }
  [[nodiscard]] Sequencer* find(std::uint64_t epoch) const;
  RoundRobin<Sequencer>& round_robin() { return round_robin_; }
  /// Connections that have given all their frames. Destroy them without the lock.
  Failover::Retired& retired() { return retired_; }

  [[nodiscard]] SubscriberStats stats() const;
  /// All but the delivery.
  [[nodiscard]] control::Counters counters() const;
  /// What the first few publishers have lost, with the runs that were `missed` whole.
  [[nodiscard]] std::string describe_loss(const std::map<std::uint64_t, std::string>& missed) const;
  /// Losses so far belong to no later outcome.
  void write_off();

 private:
  void forget_oldest();

  Failover::Retired retired_;
  std::list<Sequencer> all_;
  std::map<std::uint64_t, Sequencer*> by_epoch_;
  std::vector<Sequencer*> active_;
  RoundRobin<Sequencer> round_robin_;  // Of the active ones.
  SubscriberStats forgotten_stats_;
  control::Counters forgotten_counters_;
  std::string forgotten_loss_;  // The first.
};

}  // namespace framecast::pipeline
