#pragma once

#include "control/counters.hpp"
#include "framecast/subscriber.hpp"
#include "mcast/delivery/ledger.hpp"
#include "pipeline/subscribe/connection.hpp"

namespace framecast::pipeline {

/// A frame, as `id` in its connection, or an event.
struct Delivered {
  std::shared_ptr<Connection> connection;  ///< Also for a `joined` event.
  mcast::SlotId id = 0;
  std::optional<Event> event{};
  std::optional<Time> crashed_at{};  ///< For a `failed` event, if the publisher may start again.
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

/// One publisher, as one subscriber sees it: puts its frames, markers, gaps and end in order, and keeps the
/// account. Every member needs the inbox's lock.
class Sequencer : Immovable {
 public:
  struct Identity {
    std::string stream;
    std::string publisher;
    std::uint64_t epoch;
    Delivery delivery;
    bool from_first =
        false;  ///< The subscriber was there before the publisher, and so is owed its first frame.
  };

  /// The connection has started. Those that it has finished with go to `retired`, to be destroyed without the
  /// lock.
  Sequencer(Identity identity, std::shared_ptr<Connection> connection,
            std::vector<std::shared_ptr<Connection>>& retired);
  /// For a publisher that could not be joined.
  Sequencer(Identity identity, std::string failure, std::vector<std::shared_ptr<Connection>>& retired);

  std::optional<Delivered> next();
  void doze();
  /// Lets go of its connections.
  void close();
  /// What it has lost that a lossless subscriber must not, with the ranges. Empty if nothing.
  [[nodiscard]] std::string loss() const;
  /// Once it is over.
  [[nodiscard]] Failure failure() const {
    return {failure_, abandoned_ ? ErrorCause::frames_lost : ErrorCause::other};
  }
  /// Its loss has been part of an outcome, and belongs to no later one.
  void write_off() { written_off_ = true; }
  /// Takes note of a publisher that has joined later.
  void note_newcomer(const Sequencer& newcomer) {
    followed_ = followed_ || (newcomer.joined_ && newcomer.source_ == source_);
  }
  /// Whether it has ended, and the next run of its source is there.
  [[nodiscard]] bool superseded() const { return followed_ && connection_ && connection_->news().end; }

  // sequencer_outage.cpp has these, down to `succeeds`.

  [[nodiscard]] bool can_rejoin() const { return connection_ && !successor_ && !given_up_; }
  /// Whether its connection has broken, and whether it has moreover given all that it can without a new one.
  [[nodiscard]] bool cut_off() const;
  [[nodiscard]] bool stranded() const { return stranded_at_ != kNever; }
  /// Whether a try to join it again has found it neither there nor gone.
  [[nodiscard]] bool retried() const { return retried_; }
  /// Whether its publisher has crashed, or may have.
  [[nodiscard]] bool in_doubt() const;
  /// Why its connection has ended.
  [[nodiscard]] std::string trouble() const;
  /// Where a new connection should take over.
  void resume_in(mcast::Interest& interest) const;
  /// Goes on with a connection that has started there, once the present one's whole frames have been taken.
  /// After an `outage`, frames from before its start are lost rather than skipped.
  void move_to(std::shared_ptr<Connection> connection, bool outage);
  /// Gives the publisher up if it is `gone`, or has been tried for `limit`.
  void rejoin_failed(bool gone, Duration limit);

  /// Present if it is over, and its publisher may start again.
  [[nodiscard]] std::optional<Crash> crash() const;
  /// Takes the place of one that has crashed, if it is of that source, came after it, and has taken no
  /// other's.
  bool succeeds(const Crash& crash);

  [[nodiscard]] bool announced() const { return announced_; }
  [[nodiscard]] std::uint64_t epoch() const { return identity_.epoch; }
  /// Whether it is known that the publisher will send nothing more, and will not start again. Frames may
  /// still wait.
  [[nodiscard]] bool concluded() const;
  /// Whether its last event has been given.
  [[nodiscard]] bool over() const { return state_ != Account::State::open; }
  [[nodiscard]] bool joined() const { return joined_; }
  /// Whether a frame waits, but the user holds all that it may.
  [[nodiscard]] bool clogged(std::size_t slots) const;
  [[nodiscard]] const std::shared_ptr<Connection>& connection() const { return connection_; }
  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] std::uint64_t backlog() const { return connection_ ? connection_->backlog() : 0; }
  [[nodiscard]] Account account() const;
  void add_to(SubscriberStats& stats) const;
  /// Its losses and latency.
  void add_to(control::Counters& counters) const;

 private:
  struct Queued {
    mcast::WholeEvent whole_event;
    const Connection* from;
  };

  void absorb(Connection& connection, std::uint32_t& number, std::size_t most);
  void fetch();
  void retire(std::shared_ptr<Connection> connection);
  [[nodiscard]] bool due(const Queued& queued, bool exhausted) const;
  [[nodiscard]] bool broke_off() const;
  std::nullopt_t wait_for_more();
  std::optional<Delivered> take_stream_event();
  Delivered take_joined();
  [[nodiscard]] bool group_loss_due() const;
  Delivered take_group_loss();
  Delivered take_frame(mcast::SlotId id);
  Delivered take_gap(std::uint64_t until, bool broken);
  Delivered take_missed(const Missed& missed);
  Delivered take_end();
  [[nodiscard]] Event event(Event::Kind kind, std::string message = {}) const;

  Identity identity_;
  std::vector<std::shared_ptr<Connection>>& retired_;
  std::shared_ptr<Connection> connection_;
  std::shared_ptr<Connection> successor_;
  Path path_;
  Description description_;
  std::uint64_t source_ = 0;
  bool joined_ = false;
  bool announced_ = false;
  bool followed_ = false;
  bool written_off_ = false;
  bool abandoned_ = false;  // It is lossless, and ended as its publisher had dropped it.
  std::uint64_t lost_markers_ = 0;
  Account::State state_ = Account::State::open;
  std::string failure_;
  Time joined_at_{};
  Time stranded_at_ = kNever;
  Time crashed_at_ = kNever;
  bool retried_ = false;
  bool given_up_ = false;
  bool in_office_ = false;
  std::uint64_t outage_below_ = 0;

  std::optional<mcast::SlotId> pending_;  // Taken from the connection, and waiting for the events before it.
  std::uint64_t next_sequence_ = 0;
  std::deque<Queued> stream_events_;
  std::uint32_t next_stream_event_ = 0;        // The number of the first of `stream_events_`.
  std::uint32_t connection_stream_event_ = 0;  // And of the first that each connection has.
  std::uint32_t successor_stream_event_ = 0;
  mcast::Ledger ledger_;
  SubscriberStats extras_;  // What the ledger does not count, and the packets of earlier connections.
  control::Losses lost_;
  control::Latency latency_;
};

}  // namespace framecast::pipeline
