#pragma once

#include <map>
#include <set>

#include "mcast/delivery/claim.hpp"
#include "mcast/delivery/event_log.hpp"
#include "mcast/delivery/worker_group.hpp"

namespace framecast::mcast {

/// One admitted subscriber, on any transport.
struct Reader {
  std::string name;
  Interest interest;
  std::uint64_t first_ordinal = 0;
  std::uint64_t first_sequence = 0;
  std::uint64_t repeats_below = 0;  ///< Frames before this sequence number may have gone to a predecessor.
  EventLog::Bookmark stream_events{};
  Claim* claim = nullptr;     ///< If its name is required.
  bool away = false;          ///< It was cut off, and its place is being kept.
  bool superseded = false;    ///< Its subscriber has joined again, or a required one's replacement has come.
  std::uint64_t lag = 0;      ///< Frames that the publisher keeps because of it, as its transport last said.
  std::uint64_t secured = 0;  ///< It has the frames before this ordinal, likewise.
  std::uint64_t forwarder = 0;   ///< The subscriber that passes its frames on to it, if any does. Likewise.
  const void* sender = nullptr;  ///< Tells apart the senders on the network. Null on this host.

  std::unique_ptr<Cursor> cursor{};
  WorkerGroup* group = nullptr;
  WorkerGroup::Member* member = nullptr;

  [[nodiscard]] Freshness freshness() const { return Freshness::of(interest); }
};

/// Why no more frames will come.
struct Ending {
  std::string failure{};             ///< Empty if the source finished as it meant to.
  std::optional<Time> crashed_at{};  ///< If the source broke off, and may start again.
};

/// Decides which of a publisher's frames and stream events go to which subscriber, whatever carries them. It
/// does no I/O, reads no clock and takes no lock.
class Dispatcher : Immovable {
 public:
  struct Config {
    std::uint32_t slots = 0;
    std::uint32_t history = 0;
    Duration stall_limit{};
    std::set<std::string> required{};
    bool live = false;
    bool patient = false;
    std::uint64_t source = 0;
  };

  enum class Parting : std::uint8_t { satisfied, left, died };

  explicit Dispatcher(Config config);

  SlotTable& slot_table() { return slot_table_; }
  [[nodiscard]] const EventLog& stream_events() const { return stream_events_; }
  /// These two need no lock.
  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] Role role_of(const std::string& name, Delivery delivery) const;

  /// Gives the caller the only hold on a free slot that `retire` agrees to empty.
  template <class Retire>
  std::optional<SlotId> acquire(Retire retire) {
    return slot_table_.acquire([&](SlotId slot) {
      if (!retire(slot)) return false;
      if (config_.live) overwrite(slot_table_.frame_in(slot));
      return true;
    });
  }

  /// Frames and stream events come in the order of their sequence numbers.
  void dispatch(OutFrame frame, Time now);
  void post(const EventLog::Shared& stream_event);
  void finish(Ending ending) { ending_ = std::move(ending); }
  [[nodiscard]] const std::optional<Ending>& ending() const { return ending_; }
  [[nodiscard]] std::uint64_t next_sequence() const { return next_sequence_; }

  /// `own_cursor` is false if its transport finds the frames another way. Throws if it cannot be served.
  Reader& admit(const std::string& name, const Interest& interest, const std::string& group, bool own_cursor);
  void remove(Reader& reader, Parting parting, Time now);
  /// For a reader on the network, as soon as it is admitted.
  void set_sender(Reader& reader, const void* sender);
  /// Returns whether another sender may now have frames to give up.
  bool set_secured(Reader& reader, std::uint64_t ordinal) const {
    return std::exchange(reader.secured, ordinal) != ordinal && may_move_;
  }
  /// The next frame for a reader with its own cursor, or a worker. The caller gets a hold on its slot.
  static const OutFrame* take(Reader& reader, Time now);
  /// Before this ordinal, such a reader has taken all that it gets in order.
  [[nodiscard]] static std::uint64_t passed(const Reader& reader);
  /// Frames before this sequence number are too old for the reader.
  [[nodiscard]] std::uint64_t floor(const Reader& reader, Time now) const;
  /// Takes note of what a reader's program has finished with. Returns whether that has freed any frame.
  static bool confirm(Reader& reader, const Progress& progress);
  /// Gives up what is kept for required subscribers that are missing. For use once the stream has ended.
  void forfeit();

  /// Gives up on the dead workers, and at the end the required subscribers, that nobody has replaced. Returns
  /// when to call again.
  Time advance(Time now);

  /// Counts each subscriber once, though it may be on two transports while it changes over.
  [[nodiscard]] std::size_t subscribers() const { return peers_.size(); }
  [[nodiscard]] std::size_t lossless_subscribers() const { return lossless_peers_.size(); }
  [[nodiscard]] std::uint64_t admitted() const { return admitted_; }
  [[nodiscard]] bool has(const std::string& name) const;
  /// The required subscribers that are not there.
  [[nodiscard]] const std::vector<std::string>& absent() const { return absent_; }
  /// Those that the stream has ended without.
  [[nodiscard]] const std::vector<std::string>& forfeited() const { return forfeited_; }
  /// The readers that lag most, if that is by `least` frames or more. Those that are nearly level count as
  /// tied.
  [[nodiscard]] std::vector<const Reader*> laggards(std::uint64_t least) const;
  /// The ordinal of the oldest frame that a subscriber may start at: one yet to come, or a lossless one that
  /// moves to another sender.
  [[nodiscard]] std::uint64_t retained_from() const;
  /// Whether there may ever be such a frame.
  [[nodiscard]] bool retains() const { return slot_table_.history() > 0 || !claims_.empty() || may_move_; }
  [[nodiscard]] const std::list<Reader>& readers() const { return readers_; }
  /// Whether no group, and no required name, is owed a frame before this ordinal that only waits here.
  [[nodiscard]] bool settled(std::uint64_t ordinal = kNoSequence) const;
  /// Whether no lossless reader and no group would lose a frame before this ordinal, if the publisher died.
  [[nodiscard]] bool secured(std::uint64_t ordinal) const;
  /// The subscribers, required names and groups that would lack frames which they were promised, if the
  /// publisher went now.
  [[nodiscard]] std::vector<std::string> unserved() const;
  /// Frames before this ordinal have reached all who were promised them, and required subscribers have
  /// released them. It may be too low while frames are on their way.
  [[nodiscard]] std::uint64_t safe_below() const;
  /// Frames that worker groups have given up, counted once for each group.
  [[nodiscard]] std::uint64_t given_up() const { return given_up_; }
  std::vector<GroupAccount> group_accounts();

 private:
  struct Group {
    std::string name;
    std::unique_ptr<WorkerGroup> workers;
    Time abandoned_at = kNever;
    std::set<const Claim*> claims{};  ///< Of its required members, present or awaited.
    bool followed = false;            ///< A later group of its name has formed.
  };

  [[nodiscard]] std::uint64_t first_ordinal(const Interest& interest) const;
  [[nodiscard]] std::uint64_t sequence_at(std::uint64_t ordinal) const;
  Group& group_for(const std::string& name, const Interest& interest);
  [[nodiscard]] const Reader* unstarted(const Interest& interest) const;
  void place(Reader& reader, const std::string& group);
  void overwrite(const OutFrame& frame);
  [[nodiscard]] bool owed(const Claim& claim) const;
  void recount();
  void set_terms();

  Config config_;
  SlotTable slot_table_;
  EventLog stream_events_;
  std::uint64_t given_up_ = 0;  // Outlives the groups, which add to it.
  std::vector<Group> groups_;   // One that forms again is a new one, with an account of its own.
  std::list<Reader> readers_;
  std::set<std::uint64_t> peers_;
  std::set<std::uint64_t> lossless_peers_;
  std::map<std::string, Claim> claims_;
  std::vector<std::string> absent_;
  std::vector<std::string> forfeited_;
  Time forfeit_at_ = kNever;
  bool lossy_readers_ = false;
  bool may_move_ = false;  // A lossless reader could move to a shared lane that is running already.
  std::uint64_t next_sequence_ = 0;
  std::uint64_t admitted_ = 0;
  std::optional<Ending> ending_;
};

}  // namespace framecast::mcast
