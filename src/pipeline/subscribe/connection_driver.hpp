#pragma once

#include <functional>
#include <mutex>

#include "engine/basics.hpp"

namespace framecast::pipeline {

class Connection;

/// All that a connection needs of threads and clocks. The product has one that uses the I/O thread, and the
/// simulator has its own.
class ConnectionDriver : Immovable {
 public:
  using Lock = std::unique_lock<std::mutex>;

  virtual ~ConnectionDriver() = default;

  /// From now until `stop`, it calls the connection's `run` when that is due or woken, or has input.
  virtual void start(Connection& connection) = 0;
  virtual void stop() = 0;
  virtual void wake() = 0;
  /// The same for what the receiver finds without the lock, so that `take_wake` need not tell of it.
  virtual void nudge() { wake(); }
  /// For the connection's own thread: whether `wake` may have been called since it last asked.
  virtual bool take_wake() { return true; }
  /// These two are as in `engine::Task` and `engine::Loop`.
  virtual void expect_news_until(Time /*until*/) {}
  virtual void drive() {}
  [[nodiscard]] virtual Time now() const = 0;

  // The rest are as in `Inbox`.

  virtual Lock lock() = 0;
  virtual Lock try_lock() = 0;
  virtual void notify() = 0;
  virtual void notify_all() = 0;
  virtual void notify_aside() {}
  virtual void wait_aside(Lock& lock, Duration timeout, const std::function<bool()>& ready) = 0;
};

}  // namespace framecast::pipeline
