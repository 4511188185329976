#pragma once

#include <functional>

#include "engine/log.hpp"
#include "pipeline/channel/handshake.hpp"

namespace framecast::pipeline {

/// How a channel's ends get a new connection after an outage, with no registry. The listener listens on, and
/// the caller calls again. Never blocks.
class Reconnector {
 public:
  using Dial = std::function<std::unique_ptr<Pipe>()>;

  Reconnector(Handshake handshake, std::unique_ptr<Pipe> listener)
      : handshake_(handshake), pipe_(std::move(listener)) {}
  Reconnector(Handshake handshake, Dial dial) : handshake_(handshake), dial_(std::move(dial)) {}

  /// Readable when `step` has work, or negative.
  [[nodiscard]] int fd() const { return pipe_ ? pipe_->fd() : -1; }

  /// Gives a connection that both ends now take in place of the last. Call it at least twice a second.
  std::unique_ptr<Pipe> step(bool stuck, Time now) {
    if (dial_) return call(stuck, now);
    if (!handshake_.hear(*pipe_, Handshake::kConfirmation)) return nullptr;
    return std::exchange(pipe_, pipe_->settle());
  }

 private:
  static constexpr Duration kTcpTry = std::chrono::seconds(1);
  static constexpr Duration kRcTry = std::chrono::milliseconds(1500);

  std::unique_ptr<Pipe> call(bool stuck, Time now) {
    if (!stuck || now >= try_until_) pipe_.reset();
    if (stuck && now >= try_until_) start_try(now);
    if (!pipe_) return nullptr;
    if (handshake_.hear(*pipe_, Handshake::kAnswer) && handshake_.say(*pipe_, Handshake::kConfirmation))
      return std::move(pipe_);
    greeted_ = greeted_ || handshake_.say(*pipe_, Handshake::kGreeting);
    if (!pipe_->fault().empty()) pipe_.reset();
    return nullptr;
  }

  void start_try(Time now) try {
    greeted_ = false;
    try_until_ = now + kTcpTry / 4;
    pipe_ = dial_();
    if (pipe_) try_until_ = now + (pipe_->path().transport == Transport::rdma ? kRcTry : kTcpTry);
  } catch (const Error& error) {
    engine::log_info(error.what());  // Its own link may be down.
  }

  Handshake handshake_;
  Dial dial_;
  std::unique_ptr<Pipe> pipe_;  // The listener, or the call that is being tried.
  bool greeted_ = false;
  Time try_until_{};
};

}  // namespace framecast::pipeline
