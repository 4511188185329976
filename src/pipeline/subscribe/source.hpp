#pragma once

#include "mcast/delivery/ledger.hpp"
#include "pipeline/subscribe/feed.hpp"

namespace framecast::pipeline {

/// A frame, as `id` in its feed, or an event.
struct Delivered {
  std::shared_ptr<Feed> feed;  ///< Also for a `joined` event.
  mcast::SlotId id = 0;
  std::optional<Event> event{};
};

/// One publisher, as one subscriber sees it: puts its frames, markers, gaps and end in order, and keeps the
/// account. Every member needs the inbox's lock.
class Source : Immovable {
 public:
  struct Identity {
    std::string stream;
    std::string publisher;
    std::uint64_t epoch;
    Delivery delivery;
  };

  /// The feed has started. Those that it has finished with go to `retired`, to be destroyed without the lock.
  Source(Identity identity, std::shared_ptr<Feed> feed, std::vector<std::shared_ptr<Feed>>& retired);
  /// For a publisher that could not be joined.
  Source(Identity identity, std::string failure, std::vector<std::shared_ptr<Feed>>& retired);

  std::optional<Delivered> next();
  void doze();
  /// Lets go of its feeds.
  void close();

  /// Where a feed on another transport should take over.
  void resume_in(mcast::Interest& interest) const;
  /// Goes on with a feed that has started there, once the present one's whole frames have been taken.
  void move_to(std::shared_ptr<Feed> feed);

  [[nodiscard]] std::uint64_t epoch() const { return identity_.epoch; }
  /// Whether it is known that the publisher will send nothing more. Frames may still wait.
  [[nodiscard]] bool concluded() const;
  /// Whether its last event has been given.
  [[nodiscard]] bool over() const { return state_ != Account::State::open; }
  [[nodiscard]] bool joined() const { return joined_; }
  /// Whether a frame waits, but the user holds all that it may.
  [[nodiscard]] bool clogged(std::size_t slots) const;
  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] std::uint64_t backlog() const { return feed_ ? feed_->backlog() : 0; }
  [[nodiscard]] Account account() const;
  void add_to(SubscriberStats& stats) const;

 private:
  struct Noted {
    mcast::Notice notice;
    const Feed* from;
  };

  void absorb(Feed& feed, std::uint32_t& number, std::size_t most);
  void fetch();
  void retire(std::shared_ptr<Feed> feed);
  [[nodiscard]] bool due(const Noted& noted, bool exhausted) const;
  [[nodiscard]] bool broke_off() const;
  std::optional<Delivered> take_note();
  Delivered take_frame(mcast::SlotId id);
  Delivered take_gap(std::uint64_t until, bool broken);
  Delivered take_missed(const Missed& missed);
  Delivered take_end();
  [[nodiscard]] Event event(Event::Kind kind, std::string message = {}) const;

  Identity identity_;
  std::vector<std::shared_ptr<Feed>>& retired_;
  std::shared_ptr<Feed> feed_;
  std::shared_ptr<Feed> successor_;
  Path path_;
  std::uint64_t source_ = 0;
  bool joined_ = false;
  bool announced_ = false;
  Account::State state_ = Account::State::open;
  std::string failure_;

  std::optional<mcast::SlotId> pending_;  // Taken from the feed, and waiting for the events before it.
  std::uint64_t next_sequence_ = 0;
  std::deque<Noted> notes_;
  std::uint32_t next_note_ = 0;  // The number of the first of `notes_`.
  std::uint32_t feed_note_ = 0;  // And of the first that each feed has.
  std::uint32_t successor_note_ = 0;
  mcast::Ledger ledger_;
  SubscriberStats extras_;  // What the ledger does not count, and the packets of earlier feeds.
};

}  // namespace framecast::pipeline
