#pragma once

#include "cli/signals.hpp"
#include "engine/basics.hpp"
#include "engine/log.hpp"

namespace framecast::cli {

/// One stream's waits for its subscribers. Once one has lasted a second, it says on standard error for whom.
class Waiting {
 public:
  explicit Waiting(std::string stream) : stream_(std::move(stream)) {}

  /// As `wait_interruptibly`. It keeps quiet if the timeout will soon say the same.
  template <class Wait>
  auto wait(Timeout timeout, Wait attempt) {
    Timeout waited{};
    return wait_interruptibly(timeout, [&](Timeout slice) {
      auto result = attempt(slice);
      waited += slice;
      if (waited >= kQuietWait && timeout > kRepeat && result.outcome() == Outcome::timed_out)
        say(result.message());
      return result;
    });
  }

  /// Waits in `attempt` for as long as it takes. After a signal, subscribers get 3 s to fetch what is
  /// published.
  template <class Finish>
  Result<> finish(Finish attempt) {
    Result<> finished = wait(kForever, attempt);
    return finished.outcome() == Outcome::timed_out ? attempt(std::chrono::seconds(3)) : finished;
  }

 private:
  static constexpr Timeout kQuietWait = std::chrono::seconds(1);
  static constexpr Timeout kRepeat = std::chrono::seconds(10);

  void say(const std::string& reason) {
    const Time now = Clock::now();
    const bool same_wait = now - std::exchange(asked_at_, now) < kQuietWait;
    if (reason.empty() || (reason == said_ && (same_wait || now - said_at_ < kRepeat))) return;
    if (same_wait && now - said_at_ < kQuietWait) return;
    engine::log_warning(stream_ + " is waiting: " + reason);
    said_ = reason;
    said_at_ = now;
  }

  std::string stream_;
  std::string said_;
  Time said_at_{};
  Time asked_at_{};
};

}  // namespace framecast::cli
