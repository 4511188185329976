#pragma once

#include <deque>
#include <map>
#include <optional>
#include <variant>

#include "engine/basics.hpp"
#include "framecast/core/account.hpp"

namespace framecast::pipeline {

/// Decides when each of a pool's results is given, and when one that is missing is given up. It does no I/O
/// and reads no clock.
///
/// A worker's indices rise, but for frames that are handed out again, and those go to the front of a queue.
/// So a gap is final once every worker has been past it, and has then given a `lead` of further results.
class Reorderer {
 public:
  using WorkerId = std::uint64_t;

  struct Config {
    std::size_t workers = 1;  ///< That are expected.
    Duration patience{};
  };

  enum class Fate : std::uint8_t {
    waits,
    repeated,
    late,  ///< Its place was given up.
  };

  /// The index of a result that waits, or those that are given up.
  using Turn = std::variant<std::uint64_t, Missed>;

  explicit Reorderer(const Config& config) : config_(config) {}

  /// So many of its results can be set aside.
  void join(WorkerId id, std::size_t spare);
  /// If it `died`, some of its results may never come.
  void leave(WorkerId id, bool died);
  Fate add(WorkerId id, std::uint64_t index);
  /// A worker says that frames were lost, but not which.
  void note_loss(const Missed& loss);
  /// No more results come.
  void finish() { finished_ = true; }

  /// `drained` says that no result is left to `add`. Only then is a gap given up.
  std::optional<Turn> next(Time now, bool drained);
  /// Once `next` has given nothing: whether to set one more of this worker's results aside, which has `aside`
  /// there. The missing one may be stuck behind them, and a worker that is held up for long is dropped.
  bool should_set_aside(WorkerId id, std::size_t aside);
  /// Likewise: how soon to ask both again.
  [[nodiscard]] std::optional<Duration> pause() const;

  /// The highest index that this worker has given.
  [[nodiscard]] std::optional<std::uint64_t> highest(WorkerId id) const;
  [[nodiscard]] std::optional<std::uint64_t> lowest_waiting() const;
  /// Indices that it has given up, of which no worker has told.
  [[nodiscard]] std::uint64_t unexplained() const { return unexplained_; }
  /// Whether repeats have become too many to be a pool's.
  [[nodiscard]] bool restarted() const;

 private:
  struct Worker {
    std::size_t spare;
    std::optional<std::uint64_t> highest{};
    std::size_t further = 0;  // Results since the round began.
    Duration aside_at{};      // When it may next set one aside, as `waited_` goes.

    [[nodiscard]] bool has_led() const;
  };

  [[nodiscard]] std::uint64_t step() const;
  [[nodiscard]] bool follows(std::uint64_t index) const;
  void tend_round();
  bool out_of_patience(Time now, bool drained);
  Missed give_up(std::uint64_t first, std::uint64_t count);

  Config config_;
  std::map<WorkerId, Worker> workers_;  // Those that are there.
  std::size_t joined_ = 0;
  std::map<std::uint64_t, Duration> waiting_;  // By index, with `waited_` as it came.
  std::optional<std::uint64_t> first_;         // That was given.
  std::optional<std::uint64_t> last_;          // That was given, or given up.
  std::optional<std::uint64_t> any_;           // That has come.
  std::uint64_t step_ = 0;                     // Divides every difference between those.
  std::uint64_t results_ = 0;
  std::optional<std::uint64_t> round_;  // All workers had reached this index when it began.
  std::optional<std::uint64_t> final_;  // No result up to this is yet to come.
  std::deque<Missed> losses_;           // That have no place yet.
  std::uint64_t losses_count_ = 0;
  std::deque<std::pair<std::uint64_t, std::uint64_t>> gaps_;  // The first and the last index of the newest.
  std::optional<std::uint64_t> forgotten_;                    // The last index of those before.
  std::uint64_t unexplained_ = 0;
  std::uint64_t suspicion_ = 0;  // Repeats raise it, and other results lower it.
  bool expects_gaps_ = false;
  bool finished_ = false;

  // Time counts only while it waits for a gap, since a slow program holds the workers back itself.
  Duration waited_{};
  Duration filled_at_{};  // When the result that others waited for last came.
  Duration rounds_from_{};
  Time blocked_at_ = kNever;
};

}  // namespace framecast::pipeline
