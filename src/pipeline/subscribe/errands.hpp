#pragma once

#include <list>
#include <thread>

#include "pipeline/subscribe/inbox.hpp"

namespace framecast::pipeline {

/// A subscriber's work that blocks, such as a join. Each has a thread until it is over. Every member but
/// `await_all` needs the inbox's lock, and the work runs without it.
class Errands : Immovable {
 public:
  explicit Errands(Inbox& inbox) : inbox_(inbox) {}

  void run(std::function<void()> work) {
    errands_.remove_if([](const Errand& errand) { return errand.done; });
    Errand& errand = errands_.emplace_back();
    errand.thread = std::jthread([this, &errand, work = std::move(work)]() mutable {
      std::exchange(work, nullptr)();
      const auto lock = inbox_.lock();
      errand.done = true;
    });
  }

  /// For work that may yet bring a publisher or a loss, so that the stream must not end before it does.
  void run_before_end(std::function<void()> work) {
    ++before_end_;
    run([this, work = std::move(work)] {
      work();
      const auto lock = inbox_.lock();
      --before_end_;
      inbox_.notify_all();
    });
  }

  [[nodiscard]] bool delay_end() const { return before_end_ > 0; }
  /// Once no more can start.
  void await_all() { errands_.clear(); }

 private:
  struct Errand {
    std::jthread thread;
    bool done = false;
  };

  Inbox& inbox_;
  std::size_t before_end_ = 0;
  std::list<Errand> errands_;
};

}  // namespace framecast::pipeline
