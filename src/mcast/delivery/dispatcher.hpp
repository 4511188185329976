#pragma once

#include <map>
#include <set>

#include "mcast/delivery/note_log.hpp"
#include "mcast/delivery/worker_group.hpp"

namespace framecast::mcast {

/// One admitted subscriber, on any transport.
struct Reader {
  std::string name;
  Interest interest;
  std::uint64_t first_ordinal = 0;
  std::uint64_t first_sequence = 0;
  NoteLog::Cursor notes{};
  bool required = false;
  bool away = false;          ///< It was cut off, and its place is being kept.
  bool superseded = false;    ///< Its subscriber has joined again, or a required one's replacement has come.
  std::uint64_t lag = 0;      ///< Frames that it has yet to receive, as its transport last said.
  std::uint64_t secured = 0;  ///< It has the frames before this ordinal, likewise.

  std::unique_ptr<Tap> tap{};
  WorkerGroup* group = nullptr;
  WorkerGroup::Member* member = nullptr;

  /// A lossy reader has no use for an older frame, unless that is the newest.
  [[nodiscard]] Duration deadline() const {
    return interest.delivery == Delivery::best_effort ? Duration(interest.deadline_ns) : Duration();
  }
};

/// Why no more frames will come.
struct Ending {
  std::string failure{};             ///< Empty if the source finished as it meant to.
  std::optional<Time> crashed_at{};  ///< If the source broke off, and may start again.
};

/// Decides which of a publisher's frames and notes go to which subscriber, whatever carries them. It does no
/// I/O, reads no clock and takes no lock.
class Dispatcher : Immovable {
 public:
  struct Config {
    std::uint32_t slots = 0;
    std::uint32_t history = 0;
    Duration stall_limit{};
    std::set<std::string> required{};
  };

  enum class Parting : std::uint8_t { satisfied, left, died };

  explicit Dispatcher(Config config) : config_(std::move(config)), shelf_(config_.slots, config_.history) {}

  Shelf& shelf() { return shelf_; }
  [[nodiscard]] const NoteLog& notes() const { return notes_; }
  [[nodiscard]] Duration stall_limit() const { return config_.stall_limit; }

  /// Frames and notes come in the order of their sequence numbers.
  void dispatch(OutFrame frame, Time now);
  void post(const NoteLog::Shared& note);
  void finish(Ending ending) { ending_ = std::move(ending); }
  [[nodiscard]] const std::optional<Ending>& ending() const { return ending_; }
  [[nodiscard]] std::uint64_t next_sequence() const { return next_sequence_; }

  /// `own_tap` is false if its transport finds the frames another way. Throws if it cannot be served.
  Reader& admit(const std::string& name, const Interest& interest, const std::string& group, bool own_tap);
  void remove(Reader& reader, Parting parting, Time now);
  /// The next frame for a reader with its own tap, or a worker. The caller gets a hold on its slot.
  static const OutFrame* take(Reader& reader, Time now);
  /// Before this ordinal, such a reader has taken all that it gets in order.
  [[nodiscard]] static std::uint64_t passed(const Reader& reader);
  /// Frames before this sequence number are too old for the reader.
  [[nodiscard]] std::uint64_t floor(const Reader& reader, Time now) const;
  /// Dissolves the groups whose dead members nobody has replaced. Returns when to call again.
  Time advance(Time now);

  /// Counts each subscriber once, though it may be on two transports while it changes over.
  [[nodiscard]] std::size_t subscribers() const { return seats_.size(); }
  [[nodiscard]] std::uint64_t admitted() const { return admitted_; }
  [[nodiscard]] bool has(const std::string& name) const;
  /// A required subscriber that is not there, or null.
  [[nodiscard]] const std::string* absent() const { return absent_; }
  /// The reader that holds the publisher back, or null.
  [[nodiscard]] const Reader* laggard() const;
  [[nodiscard]] const std::list<Reader>& readers() const { return readers_; }
  /// Whether no group waits for a worker to finish its frames.
  [[nodiscard]] bool groups_done() const;
  /// Whether no lossless reader and no group would lose a frame before this ordinal, if the publisher died.
  [[nodiscard]] bool secured(std::uint64_t ordinal) const;
  /// Frames that worker groups have given up, counted once for each group.
  [[nodiscard]] std::uint64_t given_up() const { return given_up_; }
  std::vector<GroupAccount> group_accounts();

 private:
  struct Group {
    std::string name;
    std::unique_ptr<WorkerGroup> workers;
    Time abandoned_at = kNever;
  };

  [[nodiscard]] std::uint64_t first_ordinal(const Interest& interest) const;
  [[nodiscard]] std::uint64_t sequence_at(std::uint64_t ordinal) const;
  WorkerGroup& group_for(const std::string& name, const Interest& interest);
  void recount();

  Config config_;
  Shelf shelf_;
  NoteLog notes_;
  std::uint64_t given_up_ = 0;  // Outlives the groups, which add to it.
  std::vector<Group> groups_;   // One that forms again is a new one, with an account of its own.
  std::list<Reader> readers_;
  std::set<std::uint64_t> seats_;
  const std::string* absent_ = config_.required.empty() ? nullptr : &*config_.required.begin();
  std::uint64_t next_sequence_ = 0;
  std::uint64_t admitted_ = 0;
  std::optional<Ending> ending_;
};

}  // namespace framecast::mcast
