#pragma once

#include <thread>

#include "pipeline/channel/meeting.hpp"

namespace framecast::pipeline {

/// How a channel's ends get a new connection after an outage. The listener listens on, and the caller calls
/// again. They need the registry only if the listener has had to move.
class Reconnector : Immovable {
 public:
  /// `pipe` is the one that the meeting gave.
  Reconnector(Meeting& meeting, Pipe& pipe);

  /// Readable when `step` has work, or negative.
  [[nodiscard]] int fd() const { return pipe_ ? pipe_->fd() : -1; }

  /// Gives a connection that both ends now take in place of the last. Call it at least twice a second.
  std::unique_ptr<Pipe> step(bool stuck, Time now) {
    return meeting_.listens() ? listen(stuck, now) : call(stuck, now);
  }

 private:
  std::unique_ptr<Pipe> listen(bool stuck, Time now);
  void follow_interface();
  std::unique_ptr<Pipe> call(bool stuck, Time now);
  void start_try(Time now);
  void look_for_listener(const std::stop_token& stop);

  Meeting& meeting_;
  Handshake handshake_;
  std::unique_ptr<Pipe> pipe_;  // The listener, or the call that is being tried.
  Time try_until_{};

  // A listener's.
  bool moved_ = false;
  bool listed_ = false;

  // A caller's.
  bool greeted_ = false;
  std::atomic<bool> looking_ = false;
  std::mutex mutex_;
  engine::Address remote_;  // Under the lock.
  std::jthread lookout_;
};

}  // namespace framecast::pipeline
