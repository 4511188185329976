#pragma once

#include "pipeline/subscribe/connection.hpp"
#include "pipeline/subscribe/inbox.hpp"

namespace framecast::pipeline {

/// Runs a connection on an I/O thread, under its subscriber's lock.
class LoopDriver final : public ConnectionDriver, public engine::Task {
 public:
  LoopDriver(std::shared_ptr<Runtime> runtime, std::shared_ptr<Inbox> inbox,
             std::shared_ptr<engine::Loop> loop)
      : runtime_(std::move(runtime)), inbox_(std::move(inbox)), loop_(std::move(loop)) {}

  void start(Connection& connection) override {
    connection_ = &connection;
    loop_->add(*this);
  }
  engine::Loop& loop() { return *loop_; }
  void stop() override { loop_->remove(*this); }
  void wake() override {
    if (!wake_due_) wake_due_ = true;
    loop_->wake(*this);
  }
  void nudge() override {
    __sync_synchronize();  // The loop clears its flag, and then looks.
    loop_->wake(*this);
  }
  bool take_wake() override { return wake_due_ && wake_due_.exchange(false); }
  void expect_news_until(Time until) override { stay_alert(until); }
  void drive() override { loop_->drive(*this); }
  [[nodiscard]] Time now() const override { return Clock::now(); }

  Lock lock() override { return inbox_->lock(); }
  Lock try_lock() override { return inbox_->try_lock(); }
  void notify() override { inbox_->notify(); }
  void notify_all() override { inbox_->notify_all(); }
  void notify_aside() override { inbox_->notify_aside(); }
  void wait_aside(Lock& held, Duration timeout, const std::function<bool()>& ready) override {
    inbox_->wait_aside(held, timeout, ready);
  }

 private:
  Time run(Time time) noexcept override { return connection_->run(time); }
  void watch(std::vector<pollfd>& descriptors) const override {
    descriptors.push_back({connection_->fd(), POLLIN, 0});
  }

  std::shared_ptr<Runtime> runtime_;
  std::shared_ptr<Inbox> inbox_;
  std::shared_ptr<engine::Loop> loop_;
  Connection* connection_ = nullptr;
  std::atomic<bool> wake_due_ = true;
};

}  // namespace framecast::pipeline
