#pragma once

#include "framecast/subscriber.hpp"
#include "pipeline/subscribe/connection.hpp"

namespace framecast::pipeline {

/// One publisher's connections: the current one, its successor after an outage, and whether to try for a
/// successor. Every member needs the inbox's lock.
class Failover : Immovable {
 public:
  using Retired = std::vector<std::shared_ptr<Connection>>;

  /// `first` has started, or is null. Connections that it has finished with go to `retired`, to be destroyed
  /// without the lock.
  Failover(std::shared_ptr<Connection> first, Retired& retired)
      : retired_(retired), current_(std::move(first)), path_(current_ ? current_->path() : Path()) {}

  /// Null once it is closed.
  [[nodiscard]] const std::shared_ptr<Connection>& current() const { return current_; }
  [[nodiscard]] Connection* successor() const { return successor_.get(); }
  /// The newest connection's.
  [[nodiscard]] const Path& path() const { return path_; }

  [[nodiscard]] bool can_rejoin() const { return current_ && !successor_ && !given_up_; }
  /// Whether the connection has broken before the publisher's end.
  [[nodiscard]] bool cut_off() const {
    if (!can_rejoin()) return false;
    const std::optional<Connection::Ending>& ending = current_->news().ending;
    return ending && ending->cause == mcast::Session::Cause::broken && !current_->at_end();
  }
  /// Whether it has moreover given all that it can, so that it is time to join again.
  [[nodiscard]] bool stranded() const { return stranded_at_ != kNever; }
  /// Whether a try to join again has found the publisher neither there nor gone.
  [[nodiscard]] bool retried() const { return retried_; }
  /// Whether the publisher has crashed, or may have.
  [[nodiscard]] bool in_doubt() const {
    if (!current_) return false;
    const std::optional<mcast::End>& end = current_->news().end;
    return given_up_ || cut_off() || (end && end->crashed());
  }
  /// Whether it is known that the publisher will send nothing more, and will not start again. Frames may
  /// still wait.
  [[nodiscard]] bool concluded() const;
  /// Why the connection has ended.
  [[nodiscard]] std::string trouble() const;
  /// Adds the packets of all its connections.
  void add_to(SubscriberStats& stats) const;

  void strand() { stranded_at_ = std::min(stranded_at_, current_->time()); }
  /// Returns false if it has no use for that connection any more.
  bool add_successor(std::shared_ptr<Connection> connection);
  /// Gives the publisher up if it is `gone`, or has been tried for `limit`.
  void rejoin_failed(bool gone, Duration limit);
  /// Leaves the publisher, and tries for no successor.
  void give_up();
  /// The successor becomes the current connection.
  void hand_over() { retire(std::exchange(current_, std::move(successor_))); }
  void close();

 private:
  void retire(std::shared_ptr<Connection> connection);

  Retired& retired_;
  std::shared_ptr<Connection> current_;
  std::shared_ptr<Connection> successor_;
  Path path_;
  mcast::ReceiverCounters earlier_;  // Of retired connections.
  Time stranded_at_ = kNever;
  bool retried_ = false;
  bool given_up_ = false;
};

}  // namespace framecast::pipeline
