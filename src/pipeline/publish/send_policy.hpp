#pragma once

#include <atomic>
#include <optional>

#include "engine/basics.hpp"

namespace framecast::pipeline {

/// Decides whether the user's thread or the I/O thread passes a frame on: see "Threads" in docs/design.md.
class SendPolicy : Immovable {
 public:
  explicit SendPolicy(bool busy_poll) : busy_poll_(busy_poll) {}

  [[nodiscard]] bool busy_poll() const { return busy_poll_; }

  /// For the I/O thread, with no lock. In a burst, each of its passes would take the cache lines that
  /// `publish` needs next.
  bool stays_aside(Time now) {
    if (aside_until_ && now >= *aside_until_) aside_until_ = burst_until_.load(std::memory_order_relaxed);
    return aside_until_ && now < *aside_until_;
  }

  // The rest need the publisher's lock.

  /// Whether some transport needs the I/O thread for each frame.
  [[nodiscard]] bool remote() const { return remote_; }
  void set_remote(bool remote) { remote_ = remote; }
  /// Whether the I/O thread leaves the fences to `publish`, and needs no waking.
  [[nodiscard]] bool loop_aside() const { return loop_aside_; }

  void on_acquire(bool frames_pending) { runs_ahead_ = frames_pending; }
  /// The user has given a slot back. Returns whether that thread had better send small frames itself.
  bool on_hand_over(Time now) {
    dense_ = now - std::exchange(handed_over_at_, now) < kSparse;
    burst_until_.store(dense_ && runs_ahead_ ? now + kSparse : Time(), std::memory_order_relaxed);
    const bool busy = now - std::exchange(thread_handed_over_at, now) < kSparse;
    return remote_ && (busy_poll_ || !(dense_ || busy));
  }
  /// Frames have come through the burst queue.
  void on_queued(Time now) { handed_over_at_ = now; }
  /// Whether the last slot came back soon after the one before it.
  [[nodiscard]] bool dense() const { return dense_; }
  /// Whether another may follow as soon.
  [[nodiscard]] bool in_burst(Time now) const { return now - handed_over_at_ < kSparse; }
  /// The time that the user's thread has spent sending is no pause between frames.
  void on_sent(Time now) { handed_over_at_ = thread_handed_over_at = now; }
  /// The I/O thread decides anew in each pass. Returns `loop_aside`.
  bool step_aside(Time now) {
    const Time burst_until = burst_until_.load(std::memory_order_relaxed);
    loop_aside_ = !remote_ && now < burst_until;
    aside_until_ = loop_aside_ ? std::optional(burst_until) : std::nullopt;
    return loop_aside_;
  }

 private:
  /// Frames that come closer together than this are a burst.
  static constexpr Duration kSparse = std::chrono::microseconds(10);
  /// To any publisher. A thread that feeds many would otherwise send for all of them, one at a time.
  static inline thread_local Time thread_handed_over_at{};

  /// Until then another `publish` is expected, which will find the fences that have passed.
  alignas(64) std::atomic<Time> burst_until_{};

  alignas(64) Time handed_over_at_{};
  bool busy_poll_;
  bool remote_ = false;
  bool dense_ = false;
  bool runs_ahead_ = false;  // The last `acquire` came while a frame was pending.
  bool loop_aside_ = false;

  alignas(64) std::optional<Time> aside_until_;  // The I/O thread's last reading of `burst_until_`.
};

}  // namespace framecast::pipeline
