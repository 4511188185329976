#pragma once

#include <deque>
#include <stop_token>

#include "engine/backoff.hpp"
#include "engine/fork.hpp"
#include "pipeline/subscribe/lender.hpp"

namespace framecast::pipeline {

/// How long a required subscriber has to show that it has failed at its last frame.
inline constexpr Duration kLastReleases = std::chrono::seconds(5);

/// A subscriber's tie to one publisher, over one transport. Its driver runs it, to keep its session going and
/// to gather the news. Each frame keeps it alive. Never destroy it under the inbox's lock.
/// It does no I/O and reads no clock of its own. Its alignment gives the count of its owners a cache line.
class alignas(64) Connection final : public engine::ForkStamp, public Lender {
 public:
  /// Why a connection has stopped.
  struct Ending {
    mcast::Session::Cause cause;
    std::string why;
    bool dropped = false;  ///< By the publisher.
    bool multicast_blocked = false;
    std::optional<std::uint32_t> culprit{};  ///< As in `Session`.
  };

  /// What the driver's thread has learnt.
  struct News {
    std::optional<mcast::Start> start;
    std::deque<mcast::WholeEvent> whole_events;
    std::size_t whole_event_bytes = 0;  ///< Of their metadata.
    std::deque<mcast::GroupLoss> group_losses;
    std::optional<mcast::End> end;
    std::string source_failure;
    std::optional<Ending> ending;
    std::uint64_t known_below = 0;         ///< Once it has stopped.
    Time alive_until{};                    ///< The source's last sign of life.
    std::optional<std::uint32_t> culprit;  ///< As in `Session`.
  };

  explicit Connection(Parts given);
  /// Blocks for the goodbye, and for CUDA work on its frames, which includes the publisher's on early ones.
  ~Connection();

  /// Waits for the handshake. Returns why it failed, if it did.
  std::optional<Ending> await_start(const std::stop_token& stop);
  /// As `reject`, for a frame that the user only may have failed at. Once the user has been given the end,
  /// there is no doubt.
  void doubt(mcast::SlotId id);

  /// Reads the network on this thread, in the loop's place.
  void drive() { driver().drive(); }

  /// These two are for the driver. `run` returns when to call it again, and `fd` is negative if there is
  /// nothing to watch.
  Time run(Time now) noexcept;
  [[nodiscard]] int fd() const { return locked_out_ ? -1 : receiver().fd(); }

  [[nodiscard]] const std::string& passed_over() const { return parts().passed_over; }
  [[nodiscard]] const Path& path() const { return path_; }

  // These need the inbox's lock.

  mcast::GroupLoss take_group_loss();
  void leave();
  /// For a connection that has given its last frame. If its subscriber is required, it stays until all are
  /// released.
  void leave_when_released();
  /// The user has been given the stream's end. From `when` on, its last frame counts as released.
  void release_last_at(Time when);
  /// The user closes with no failure. If it has been given the end, every frame counts as released.
  void part_in_good_order();
  /// If it has had trouble, where that most likely lies.
  [[nodiscard]] std::uint32_t suspect_rail() const {
    return parts().spread.rail_of(news_.culprit.value_or(0));
  }
  News& news() { return news_; }
  [[nodiscard]] mcast::Start start() const { return news_.start.value_or(mcast::Start()); }
  /// Whether every frame up to the publisher's end has been taken, or passed over.
  [[nodiscard]] bool at_end() const {
    return news_.end && receiver().lane_sequence() >= news_.end->lane_sequence;
  }
  /// Whether `take` will never give another frame.
  [[nodiscard]] bool exhausted() const;
  /// Whether destroying it would not block.
  [[nodiscard]] bool idle() const { return news_.ending && settled(); }

 private:
  Time poll(Time now);

  // These need the inbox's lock.
  [[nodiscard]] bool end_given() const { return last_release_at_ != kNever; }
  Time tend(Time now);
  Time lapse_doubts(Time now);
  void end_session(Time now);
  void gather_news(Time now);

  std::string receive_trace_;
  Path path_;
  engine::Backoff fence_wait_;
  bool locked_out_ = false;
  Time tend_at_{};
  Time tended_at_{};

  // Under the inbox's lock.
  News news_;
  Time leave_by_ = kNever;
  Time last_release_at_ = kNever;
  std::uint64_t group_losses_taken_ = 0;
};

}  // namespace framecast::pipeline
