#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "engine/basics.hpp"

namespace framecast::pipeline {

/// Decides, by their capture times, which frames of several streams make a tuple. Each is matched with the
/// nearest of the others'. It does no I/O and reads no clock.
class Matcher {
 public:
  using Stamp = std::chrono::nanoseconds;

  /// How long it waits for a frame that would only be better, or that the stream's pace makes unlikely.
  static constexpr Duration kBrief = std::chrono::milliseconds(20);

  struct Decision {
    enum class Kind : std::uint8_t {
      match,  ///< The oldest frame of every input.
      drop,   ///< That of `input`.
      wait,   ///< For a frame, but only `until` then.
      end,
    };

    Kind kind;
    std::size_t input = 0;
    Time until = kNever;
  };

  Matcher(std::size_t inputs, Duration within, Duration patience)
      : inputs_(inputs), within_(within), patience_(patience) {}

  /// A frame waits. With `room` of them, its stream is held up, which one that is `hurried` must not be.
  void add(std::size_t input, Stamp time, std::size_t room, bool hurried);
  void on_over(std::size_t input) { inputs_[input].over = true; }
  /// Whether it can use more of that input's frames just now. Add all that have come before a `decide`.
  [[nodiscard]] bool wants(std::size_t input) const;
  /// The caller carries the decision out.
  Decision decide(Time now);

  /// How far the last frame that was too old lay from the others, unless a tuple has followed it.
  [[nodiscard]] std::optional<Duration> last_miss() const { return last_miss_; }

 private:
  struct Input {
    std::deque<Stamp> waiting;
    std::size_t restarts = 0;  // Waiting frames that are older than the one in front of them.
    std::optional<Stamp> last;
    std::optional<Duration> shortest_gap;  // Between its frames, less a margin.
    std::size_t room = 1;
    bool hurried = false;
    bool went_back = false;  // Its oldest frame has, since the last tuple.
    bool over = false;
    Time awaited_since = kNever;  // Its silence has held another up since then.

    void pop();
  };

  Decision drop(std::size_t input);
  Decision wind_up(Time now);
  Decision relieve(Time now);
  Decision refine(Stamp newest, Time now);

  std::vector<Input> inputs_;
  Duration within_;
  Duration patience_;
  Time match_by_ = kNever;
  Time end_by_ = kNever;
  bool closed_ = false;  // It takes no more frames.
  std::optional<Duration> last_miss_;
};

}  // namespace framecast::pipeline
