#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "engine/basics.hpp"

namespace framecast::pipeline {

/// Decides which block, row and column each of a gather's frames goes to, and when a block is over. A column
/// is a source. It does no I/O and reads no clock.
class Aligner : Immovable {
 public:
  struct Config {
    std::vector<std::uint64_t> sources;  ///< For messages.
    std::size_t depth = 1;
    std::uint64_t step = 0;  ///< Zero has it learnt.
    Duration deadline{};
  };

  /// Carries out its decisions. `place` and `discard` are for the column's oldest waiting frame.
  class Sink {
   public:
    virtual ~Sink() = default;
    /// Begins one more block, if there is memory for it.
    virtual bool open() = 0;
    /// `block` counts from the oldest that is open.
    virtual void place(std::size_t column, std::size_t block, std::size_t row) = 0;
    virtual void discard(std::size_t column) = 0;
    /// Ends the oldest that is open.
    virtual void close(std::uint64_t index, std::uint64_t step, std::size_t rows) = 0;
  };

  /// A leap of more blocks than this is a new run's, and is not filled with absent frames.
  static constexpr std::uint64_t kReach = 4096;

  Aligner(Config config, Sink& sink);

  struct Arrival {
    std::uint64_t index;
    std::uint64_t missed = 0;  ///< Frames that its source is known to have had just before it.
    bool restarted = false;    ///< It is the first of a new publisher's.
    bool urgent = false;       ///< Its source cannot wait much longer.
  };

  /// The frame waits until it is placed or discarded.
  void add(std::size_t column, const Arrival& frame);
  /// No more come from it, unless it starts again.
  void on_gone(std::size_t column) { columns_[column].gone = true; }
  /// Does all that can be done. Only when no frame is left to `add`, which `drained` says, does it stop
  /// waiting for a source. Returns when it next would. Throws for an index between two rows.
  Time advance(Time now, bool drained);
  /// The program is about to be busy, and sources cannot send more than their slots meanwhile. So the wait
  /// for them starts afresh at the next `advance`.
  void restart_deadline() { due_ = kNever; }
  /// No more come at all. Call it until it returns true, which is once every block is closed.
  bool finish(Time now);

  /// After a failure: discards the frames that wait, and closes the blocks that have any.
  void abandon();

  [[nodiscard]] bool heard_all() const;
  /// The index of the oldest block that is not closed, and the step, once both are known.
  [[nodiscard]] std::optional<std::pair<std::uint64_t, std::uint64_t>> head() const {
    if (!origin_ || step_ == 0) return std::nullopt;
    return std::pair(*origin_ + head_ * config_.depth * step_, step_);
  }

 private:
  struct Column {
    std::deque<Arrival> waiting;
    std::optional<std::uint64_t> last_added;
    std::uint64_t stride = 0;  // Divides each rise of its index.
    std::optional<std::uint64_t> last_taken;
    std::uint64_t next_row = 0;  // It has nothing more for those before. Rows count from the run's first.
    bool astray = false;         // Its index has gone back, or is beyond reach.
    Time parked_at = kNever;     // Since then, its oldest frame has waited for that reason.
    bool gone = false;
    bool laggard = false;  // It has missed a deadline, and not caught up.
    bool urgent = false;

    [[nodiscard]] bool awaited() const { return !laggard && !astray && (!gone || !waiting.empty()); }
  };

  template <class Ready>
  bool await_columns(Ready ready);
  bool start();
  bool learn_step();
  [[nodiscard]] bool run_goes_on() const;
  void feed(std::size_t number);
  static void take(Column& column);
  bool close_head();
  bool settle_strays();
  void close_open_blocks();
  [[nodiscard]] std::uint64_t step() const { return std::max<std::uint64_t>(step_, 1); }

  Config config_;
  Sink& sink_;
  std::vector<Column> columns_;
  std::optional<std::uint64_t> origin_;  // The index of the run's first row.
  std::uint64_t step_;
  std::uint64_t head_ = 0;  // The first block that is not closed.
  std::size_t open_ = 0;
  std::uint64_t rows_ = 0;  // Up to the last that has a frame.
  Time placed_at_{};
  std::vector<Time> closed_at_ = std::vector<Time>(kReach);  // Of the last blocks, in a ring.
  Time due_ = kNever;  // The end of the wait for the start, the step or the head.

  // Of this call.
  Time now_{};
  bool drained_ = false;
};

}  // namespace framecast::pipeline
