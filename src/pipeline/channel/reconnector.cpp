#include "pipeline/channel/reconnector.hpp"

#include "engine/log.hpp"

namespace framecast::pipeline {
namespace {

constexpr Duration kTcpTry = std::chrono::seconds(1);
constexpr Duration kRcTry = std::chrono::milliseconds(1500);
constexpr Duration kPause = std::chrono::milliseconds(250);

}  // namespace

Reconnector::Reconnector(Meeting& meeting, Pipe& pipe)
    : meeting_(meeting), handshake_(meeting.handshake()), pipe_(pipe.settle()), remote_(meeting.remote()) {
  meeting.part();
}

std::unique_ptr<Pipe> Reconnector::listen(bool stuck, Time now) {
  if (now >= try_until_) {
    try_until_ = now + kPause;
    if (pipe_ && pipe_->lost_card()) pipe_.reset();
    if (stuck) follow_interface();
    if (!stuck && std::exchange(listed_, false)) meeting_.part();
  }
  if (!pipe_ || !handshake_.hear(*pipe_, Handshake::kConfirmation)) return nullptr;
  return std::exchange(pipe_, pipe_->settle());
}

void Reconnector::follow_interface() try {
  if (std::unique_ptr<Pipe> pipe = meeting_.listen_anew(pipe_.get())) {
    pipe_ = std::move(pipe);
    moved_ = true;
    listed_ = false;
  }
  if (!moved_ || listed_ || !pipe_) return;
  meeting_.announce(*pipe_);
  listed_ = true;
} catch (const Error& error) {
  engine::log_info(error.what());  // Its own link may be down.
}

std::unique_ptr<Pipe> Reconnector::call(bool stuck, Time now) {
  if (!stuck) lookout_.request_stop();
  if (!stuck || now >= try_until_) pipe_.reset();
  if (stuck && now >= try_until_) start_try(now);
  if (!pipe_) return nullptr;
  if (handshake_.hear(*pipe_, Handshake::kAnswer) && handshake_.say(*pipe_, Handshake::kConfirmation))
    return std::move(pipe_);
  greeted_ = greeted_ || handshake_.say(*pipe_, Handshake::kGreeting);
  if (!pipe_->fault().empty()) pipe_.reset();
  return nullptr;
}

void Reconnector::start_try(Time now) try {
  if (!looking_.exchange(true))
    lookout_ = std::jthread([this](const std::stop_token& stop) { look_for_listener(stop); });
  greeted_ = false;
  try_until_ = now + kPause;
  std::unique_lock lock(mutex_);
  const engine::Address remote = remote_;
  lock.unlock();
  pipe_ = meeting_.call_again(remote);
  if (pipe_) try_until_ = now + (pipe_->path().transport == Transport::rdma ? kRcTry : kTcpTry);
} catch (const Error& error) {
  engine::log_info(error.what());
}

void Reconnector::look_for_listener(const std::stop_token& stop) {
  try {
    meeting_.watch_listener(stop, [this](engine::Address address) {
      const std::lock_guard lock(mutex_);
      remote_ = address;
    });
  } catch (const std::exception& error) {
    engine::log_info(error.what());
  }
  looking_ = false;
}

}  // namespace framecast::pipeline
