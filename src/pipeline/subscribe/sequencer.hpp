#pragma once

#include "pipeline/subscribe/event_merger.hpp"
#include "pipeline/subscribe/round_robin.hpp"
#include "pipeline/subscribe/run_account.hpp"

namespace framecast::pipeline {

/// A frame, as `id` in its connection, or an event.
struct Delivered {
  /// Not an aggregate, which would zero the event's storage for every frame.
  Delivered(std::shared_ptr<Connection> from = {}, mcast::SlotId frame = 0)
      : connection(std::move(from)), id(frame) {}
  Delivered(std::shared_ptr<Connection> from, Event made, Time crash = kNever)
      : connection(std::move(from)), event(std::move(made)), crashed_at(crash) {}

  std::shared_ptr<Connection> connection;  ///< Also for a `joined` event.
  mcast::SlotId id = 0;
  std::optional<Event> event;
  Time crashed_at = kNever;  ///< For a `failed` event, if the publisher may start again.
};

/// Why a publisher's part of the stream has ended badly. The message is empty if it has not.
struct Failure {
  std::string message{};
  ErrorCause cause = ErrorCause::other;
};

struct Crash {
  std::uint64_t source;
  std::uint64_t epoch;
  Time time;
  Failure failure;
};

/// One publisher, as one subscriber sees it: puts its frames, markers, gaps and end in order. Every
/// member needs the inbox's lock.
class Sequencer : Immovable {
 public:
  struct Identity {
    std::string stream;
    std::string publisher;
    std::uint64_t epoch;
    Delivery delivery;
    /// The subscriber was there before the publisher, and so is owed its first frame.
    bool from_first = false;
    std::span<const std::uint64_t> sources{};  ///< Sorted. If there are any, it skips frames of others.
    bool results = false;  ///< Of a worker: those that its crash cuts off are made again by another.
  };

  /// The connection has started.
  Sequencer(Identity identity, std::shared_ptr<Connection> first, Failover::Retired& retired);
  /// For a publisher that could not be joined.
  Sequencer(Identity identity, std::string failure, Failover::Retired& retired);

  /// These two are for `RoundRobin`.
  void listen(std::function<void()> on_news) const {
    if (connection()) connection()->listen(std::move(on_news));
  }
  [[nodiscard]] Precedence precedence() const;

  std::optional<Delivered> next(TakeTime& time);
  void doze() const;
  /// Lets go of its connections.
  void close();

  Failover& failover() { return failover_; }
  [[nodiscard]] const Failover& failover() const { return failover_; }
  /// Where a new connection should take over.
  void resume_in(mcast::Interest& interest) const;
  /// Goes on with a connection that has started there, once the present one's whole frames have been taken.
  /// After an `outage`, frames from before its start are lost rather than skipped.
  void move_to(std::shared_ptr<Connection> successor, bool outage);

  /// Takes note of a publisher that has joined later.
  void note_newcomer(const Sequencer& newcomer);
  /// Present if it is over, and its publisher may start again.
  [[nodiscard]] std::optional<Crash> crash() const;
  /// Takes the place of one that has crashed, if it is of that source, came after it, and has taken no
  /// other's.
  bool succeeds(const Crash& crash);

  /// What it has lost that a lossless subscriber must not, with the ranges. Empty if nothing.
  [[nodiscard]] std::string loss() const;
  /// Once it is over.
  [[nodiscard]] Failure failure() const {
    return {failure_, abandoned_ ? ErrorCause::frames_lost : ErrorCause::other};
  }
  /// Once it is over: its publisher's last sign of life.
  [[nodiscard]] Time alive_until() const { return alive_until_; }
  /// Its loss has been part of an outcome, and belongs to no later one.
  void write_off() { written_off_ = true; }

  [[nodiscard]] bool announced() const { return announced_; }
  [[nodiscard]] std::uint64_t epoch() const { return identity_.epoch; }
  /// Whether its last event has been given.
  [[nodiscard]] bool over() const { return state_ != Account::State::open; }
  [[nodiscard]] bool joined() const { return joined_; }
  /// Whether a frame waits, but the user holds all that it may.
  [[nodiscard]] bool clogged(std::size_t slots) const;
  [[nodiscard]] const std::shared_ptr<Connection>& connection() const { return failover_.current(); }
  [[nodiscard]] const Path& path() const { return failover_.path(); }
  [[nodiscard]] std::uint64_t backlog() const { return connection() ? connection()->backlog() : 0; }
  [[nodiscard]] Account account() const;
  void add_to(SubscriberStats& stats) const;
  void add_to(control::Counters& counters) const { account_.add_to(counters); }

 private:
  [[nodiscard]] std::uint64_t next_sequence() const { return account_.next_sequence(); }
  void fetch();
  [[nodiscard]] bool due(const EventMerger::Queued& queued, bool exhausted) const;
  [[nodiscard]] bool broke_off() const;
  [[nodiscard]] bool dropped() const;
  std::nullopt_t wait_for_more();
  std::optional<Delivered> take_stream_event();
  Delivered take_joined();
  [[nodiscard]] bool group_loss_due() const;
  Delivered take_group_loss();
  std::optional<Delivered> take_frame(mcast::SlotId id, TakeTime& time);
  Delivered take_gap(std::uint64_t until, bool broken);
  Delivered take_missed(const Missed& missed);
  Delivered take_voided(const Missed& voided);
  Delivered take_end();
  [[nodiscard]] Delivered missed_event(const Missed& missed, bool voided) const;
  [[nodiscard]] Event event(Event::Kind kind, std::string message = {}) const;

  Identity identity_;
  Failover failover_;
  EventMerger events_;
  std::uint64_t outage_below_ = 0;  // Frames that are missing before this one were lost, not skipped.
  RunAccount account_;
  std::optional<mcast::SlotId> pending_;  // Taken from the connection, and waiting for the events before it.
  Description description_;
  std::uint64_t source_ = 0;
  bool joined_ = false;
  bool announced_ = false;
  bool followed_ = false;  // The next run of its source has joined.
  bool written_off_ = false;
  bool abandoned_ = false;  // It is lossless, and ended as its publisher had dropped it.
  bool has_succeeded_ = false;
  Account::State state_ = Account::State::open;
  std::string failure_;
  Time joined_at_{};
  Time alive_until_{};
  Time crashed_at_ = kNever;
};

}  // namespace framecast::pipeline
