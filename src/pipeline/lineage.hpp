#pragma once

// What this process has made of early frames. A frame that it publishes is confirmed only once those are, and
// is void if one of them is.

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "engine/basics.hpp"
#include "engine/signal.hpp"

namespace framecast::pipeline {

/// One connection's early frames, which get their verdicts in order. Thread-safe.
class EarlyInput : Immovable {
 public:
  /// The time for which a void frame was held.
  struct Hold {
    const EarlyInput* input;
    Time from;
    Time until;
    /// When the user was told of it, or took a later frame. It may go into one frame after another until
    /// then.
    Time left_behind;
    /// The publishers of this process through which it has come. It cannot have gone into their frames.
    std::vector<std::uint64_t> made_by;
    std::vector<std::uint64_t> went_into{};  ///< The publishers of this process whose frames it has voided.
  };

  static std::shared_ptr<EarlyInput> make();

  void on_taken(Time now);
  void on_judged() { ++judged_; }
  /// Comes before `on_judged`, for a frame of this publisher that is void. A time that is to come is kNever.
  std::shared_ptr<Hold> on_void(std::uint64_t publisher, Time from, Time until, Time left_behind) const;
  /// Sets such a time of a hold.
  static void on_reached(Time& time, Time now);

 private:
  friend class Origin;

  std::atomic<std::uint64_t> taken_ = 0;
  std::atomic<std::uint64_t> judged_ = 0;
  std::atomic<Time> taken_at_{};
  std::atomic<std::thread::id> taken_by_;
};

/// The early frames that one published frame may have been made of.
class Origin {
 public:
  enum class State : std::uint8_t { unknown, whole, broken };

  /// Whether this process has ever had an early subscriber. Until then every origin is whole.
  static bool matters();

  void clear();
  /// It is also broken if this word, which may be null, is not zero by then.
  void void_if(const engine::Signal::Word* failure) { failure_ = failure; }
  /// Every one that this process has held since then.
  void assign_all_since(Time since);
  /// The one that `input`, if it is not null, lent at that time, and those that this thread has taken since.
  void assign_from(const EarlyInput* input, std::uint64_t number, Time taken_at);
  /// For a frame of this publisher.
  State state(std::uint64_t publisher);

 private:
  struct Input {
    std::shared_ptr<EarlyInput> input;
    std::uint64_t taken;
    Time until;  ///< Frames that it lent later do not count.
  };

  [[nodiscard]] bool includes(const EarlyInput::Hold& hold, std::uint64_t publisher) const;

  std::vector<Input> inputs_;
  Time since_{};
  Time until_{};
  const engine::Signal::Word* failure_ = nullptr;
  bool all_ = false;
};

}  // namespace framecast::pipeline
