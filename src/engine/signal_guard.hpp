#pragma once

#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/notifier.hpp"
#include "engine/signal.hpp"

namespace framecast::engine {

/// The way out for streams that wait for another process's signals: once that process hangs up, this raises
/// them. Its thread takes no lock and calls no driver, since a thread that is stuck behind such a stream may
/// hold either. Thread-safe.
class SignalGuard : Immovable {
 public:
  struct Hooks {
    std::function<bool()> silent;     ///< Asked now and then. If it holds, the process is given up.
    std::function<void()> giving_up;  ///< Called once, before any signal is raised.
  };

  /// `socket` leads to that process.
  SignalGuard(std::span<Signal::Word> words, int socket, Hooks hooks = {});
  ~SignalGuard();

  /// Call it before a stream is made to wait for this value.
  Signal expect(std::size_t word, std::uint32_t value);
  /// The last that was expected of this word.
  [[nodiscard]] Signal expected(std::size_t word) const;
  /// Raises every signal that is expected, now and later.
  void give_up();
  [[nodiscard]] bool given_up() const { return given_up_; }
  /// Tells the other process that this end has gone, though the guard goes on watching.
  void hang_up() const;

 private:
  void watch();

  std::span<Signal::Word> words_;
  std::vector<std::atomic<std::uint64_t>> expected_;  // By word: zero, or its value with a higher bit set.
  Hooks hooks_;
  std::once_flag giving_up_;
  std::atomic<bool> given_up_ = false;
  Fd socket_;
  Notifier stop_;
  std::jthread thread_;
};

}  // namespace framecast::engine
