#pragma once

#include <functional>
#include <thread>

#include "bench/trial.hpp"
#include "engine/basics.hpp"
#include "engine/fail.hpp"
#include "framecast/channel.hpp"

namespace framecast::bench {

/// How the leader and one follower talk, apart from the frames.
class Line : Immovable {
 public:
  virtual ~Line() = default;
  virtual void say(const Json& message) = 0;
  /// Null once the other end has gone.
  virtual Json hear() = 0;
  /// A follower's word that it has done with a frame.
  virtual void nod() { say(true); }
  /// Returns false if the follower has something else to say, or has gone.
  virtual bool await_nod() = 0;
  [[nodiscard]] virtual bool shares_clock() const { return true; }
};

using Lines = std::vector<std::unique_ptr<Line>>;

/// The leader's end and the follower's, for a thread or a forked process.
std::pair<std::unique_ptr<Line>, std::unique_ptr<Line>> open_near_line();
/// To another host.
std::unique_ptr<Line> open_far_line(Channel channel);

/// Keeps the core, but lets other threads run after kTries, which should take a few microseconds.
template <unsigned kTries = 4096, class Ready>
void spin_until(Ready ready) {
  Time limit = kNever;
  for (unsigned spins = 1; !ready(); ++spins) {
    if (spins % kTries != 0) continue;
    limit = std::min(limit, Clock::now() + kPatience);
    if (Clock::now() > limit)
      engine::fail(ErrorCode::unreachable, "the other end of the benchmark is silent");
    std::this_thread::yield();
  }
}

}  // namespace framecast::bench
