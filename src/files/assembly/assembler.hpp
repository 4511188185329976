#pragma once

#include <list>
#include <map>

#include "files/assembly/coverage.hpp"
#include "files/assembly/recent_packets.hpp"

namespace framecast::files {

/// Puts pieces together into frames, in buffers that it is lent, and gives each source's frames in the order
/// of their numbers. It does no I/O and copies nothing: it says where each payload goes. One thread at a
/// time.
class Assembler : Immovable {
 public:
  using Instant = std::chrono::nanoseconds;

  struct Config {
    std::size_t buffers = 1;  ///< How many it is lent in all, and so how many frames can be open.
    std::uint64_t step = 1;
    /// After a source's silence for this long, a frame number that it has had already may be a new run's.
    Instant pause = std::chrono::milliseconds(500);
  };

  struct Buffer {
    std::size_t id;
    Bytes memory;
  };

  /// A frame, from its first piece until `pop`.
  struct Frame {
    Buffer buffer;
    std::uint64_t source = 0;
    std::uint64_t index = 0;  ///< Its number, counting on where that has wrapped round.
    std::size_t bytes = 0;
    Instant capture_time{};  ///< Its own, or else when its first piece came.
    Coverage coverage{};
    std::map<std::size_t, bool> sections{};  ///< As in a piece, by offset.
    bool lost = false;
    bool stray = false;             ///< It belongs to no run, and is in no account.
    std::uint64_t lost_before = 0;  ///< Frames just before it of which nothing came.
    std::size_t writers = 0;        ///< Lower it after each claimed copy.
    Instant heard_at{};

    [[nodiscard]] bool whole() const { return !lost && coverage.bytes() == bytes; }
  };

  struct Claim {
    enum class Kind : std::uint8_t {
      copy,          ///< Copy the payload into `frame`, and then lower its `writers`.
      ignored,       ///< It is counted.
      needs_buffer,  ///< Claim again after the next `lend`.
      needs_turn,    ///< Claim again when no piece that came earlier is left to claim.
    };

    Kind kind;
    Frame* frame = nullptr;
  };

  struct Counts {
    std::uint64_t unneeded = 0;  ///< Packets that came again, or after their frames were given up.
    std::uint64_t unfit = 0;     ///< Packets at odds with their neighbours, or of one source too many.
    std::uint64_t restarts = 0;
    std::uint64_t clashing = 0;  ///< Packets with the numbers of others, that made no new run.
  };

  explicit Assembler(const Config& config) : config_(config), recent_(config.step) {}

  void lend(Buffer buffer) { free_.push_back(buffer); }
  /// The piece came at `time`. It gives nothing up unless it is `in_turn`.
  Claim claim(const Piece& piece, std::uint64_t source, Instant time, bool in_turn = true);
  /// Waits no longer for frames that have had no piece since then.
  void expire(Instant since);
  /// The same for all, after which any number may come next.
  void finish();

  [[nodiscard]] bool ready() const { return !settled_.empty() && settled_.front().writers == 0; }
  /// The next frame that takes no more pieces, whole or not. Its buffer is the caller's again.
  std::optional<Frame> pop();
  [[nodiscard]] const Counts& counts() const { return counts_; }

 private:
  using Frames = std::list<Frame>;

  /// Frames whose numbers follow each other.
  struct Run {
    std::map<std::uint64_t, Frames::iterator> open{};  // By index.
    std::optional<std::uint64_t> next{};               // To settle. Absent until one is.
    std::optional<std::uint64_t> newest{};
    std::optional<std::uint64_t> given_up{};  // The last to settle, if it lacked pieces.
    std::uint64_t pieces = 0;
    std::uint64_t id = 0;       // From its first piece.
    std::uint64_t clashes = 0;  // Of a trial: its pieces that are sure not to be repeats.
  };

  struct Source {
    Run run;
    /// Pieces that do not fit the run. They are a new run's if more follow, and otherwise strays.
    Run trial;
    bool trial_is_ahead = false;
    std::optional<std::uint64_t> doubted;  // Of the last trial that ran out of time.
    Instant heard_at{};
    Instant last_silence = Instant::max();  // Between its last two pieces.

    void hear(Instant time) {
      if (run.pieces > 1) last_silence = time - heard_at;
      heard_at = time;
    }
  };

  enum class Fit : std::uint8_t { within, late, behind, ahead };

  [[nodiscard]] Fit fit(const Source& source, std::optional<std::uint64_t> index, Instant time) const;
  /// In frames. A piece that lies further from its run is not just out of order.
  [[nodiscard]] std::uint64_t reach() const;
  Claim place(Run& run, const Piece& piece, std::uint64_t source, std::uint64_t index, Instant time);
  void settle_first(Run& run);
  void settle_whole(Run& run);
  void give_up_oldest();
  void adopt_trial(Source& source);
  void discard_trial(Source& source);

  Config config_;
  std::vector<Buffer> free_;
  Frames open_;  // Oldest first.
  Frames settled_;
  std::map<std::uint64_t, Source> sources_;
  std::optional<std::uint64_t> newest_;  // Of any source, so that all count on from one wrap.
  RecentPackets recent_;
  std::uint64_t runs_ = 0;
  Counts counts_;
};

}  // namespace framecast::files
