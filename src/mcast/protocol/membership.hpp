#pragma once

#include "mcast/delivery/dispatcher.hpp"
#include "mcast/protocol/hangup.hpp"
#include "mcast/protocol/packet_batch.hpp"
#include "mcast/protocol/tickets.hpp"

namespace framecast::mcast {

/// How long a closing end may go on trying to deliver its last message, or a lossy subscriber's last frames.
inline constexpr Duration kLinger = std::chrono::seconds(1);

/// A transport's reliable connections to its subscribers. No call may call back into the membership.
class MembershipPort {
 public:
  virtual ~MembershipPort() = default;
  /// Sends reliably and in order. Returns false if there is no room just now.
  virtual bool tell(PeerId peer, ConstBytes message) = 0;
  /// Ends the connection after what was told. Report `on_close` once the peer can read the window no more.
  virtual void close(PeerId peer) = 0;
  /// For how long the peer's host has not acknowledged what it was sent. That of a stopped process still
  /// does. Nothing where the connection itself soon reports a host that has gone.
  [[nodiscard]] virtual std::optional<Duration> unanswered(PeerId /*peer*/) const { return std::nullopt; }
};

/// What a membership asks of the part that carries frames.
class Carrier {
 public:
  /// How far a subscriber has got.
  struct Standing {
    std::uint64_t lane_sequence = 0;  ///< Of the next frame that it will be sent.
    std::uint64_t ordinal = 0;        ///< It has been given all that it gets before this frame.
    std::uint64_t secured = 0;   ///< A lossless one keeps the frames before this though the publisher dies.
    std::uint64_t progress = 0;  ///< Changes whenever it does something.
    std::uint64_t lag = 0;
    bool has_all = false;  ///< It has received every frame so far.
    bool awaited = false;
    bool self_sufficient = false;  ///< It can get all its frames though the publisher goes.
    Duration over_budget{};        ///< For so long it has needed more repair than it may have.
  };

  virtual ~Carrier() = default;
  /// Prepares for a subscriber that has shown its ticket. Throws to refuse it.
  virtual void greet(PeerId id, const Hello& hello) = 0;
  /// Asked again and again of one that has heard a probe. Throws to refuse it.
  virtual bool may_admit(PeerId /*id*/) { return true; }
  /// On a stripe: whether its lead has let the subscriber go.
  [[nodiscard]] virtual bool unwanted(PeerId /*id*/) const { return false; }
  /// Whether frames for this delivery come from a cursor of the subscriber's own.
  [[nodiscard]] virtual bool own_cursor(Delivery delivery) const = 0;
  /// Whether it has greeted this subscriber as one of its tree, which has no cursor of its own.
  [[nodiscard]] virtual bool in_tree(PeerId /*id*/) const { return false; }
  /// Fills in the lane sequence numbers and the packet number.
  virtual void admit(PeerId id, Reader& reader, Start& start, Time now) = 0;
  [[nodiscard]] virtual Standing standing(PeerId id) const = 0;
  /// Its reader is about to go. It may still read what it has been given.
  virtual void dismiss(PeerId id) = 0;
  /// Its connection has gone.
  virtual void forget(PeerId id) = 0;
};

struct MembershipConfig {
  Identity identity{};
  std::uint64_t ticket = 0;
  Layout layout{};
  Welcome welcome{};
  double repair_budget = 0.5;
  Time opened_at{};
  std::shared_ptr<const Tickets> tickets{};  ///< If there are any, they take the place of `ticket`.
};

/// A subscriber that stopped receiving without saying goodbye.
struct Departure {
  std::string name;
  std::string cause;
  bool abandoned = false;  ///< It was promised every frame, and the publisher gave it up.
};

/// A publisher's subscribers on one transport: the handshake, stream events, the end, and who has stalled.
/// Only `exchange` touches the dispatcher.
class Membership : Immovable {
 public:
  Membership(const MembershipConfig& config, Dispatcher& dispatcher, MembershipPort& port, Carrier& carrier)
      : config_(config), dispatcher_(dispatcher), port_(port), carrier_(carrier) {}

  void on_connect(PeerId id, Time now);
  /// A lossless subscriber that is cut off keeps its place for a time.
  void on_close(PeerId id, std::string_view why, Hangup hangup = Hangup::closed);
  /// Nothing stands for a malformed message.
  void on_message(PeerId id, const std::optional<Message>& message, Time now);

  /// Admits, informs and removes subscribers. Returns when to call again.
  Time exchange(Time now);

  bool tell(PeerId id, const Body& body);
  /// Across a network, a subscriber can vanish with no word. Call it with each `exchange`.
  void nudge(Time now);
  void set_feedback_port(std::uint32_t port) { config_.welcome.feedback_port = port; }
  [[nodiscard]] PeerId last_peer() const { return last_peer_; }
  [[nodiscard]] std::vector<PeerId> connected() const;
  [[nodiscard]] bool any_admitted() const {
    return std::ranges::any_of(peers_, [](const auto& entry) { return entry.second.reader != nullptr; });
  }
  [[nodiscard]] bool has_ticket(const Message& message) const;
  /// Whether it has been welcomed, and has yet to show that packets reach it.
  [[nodiscard]] bool probed(PeerId id) const;
  /// Whether every subscriber has all that it will get. Meaningful once the dispatcher has finished.
  [[nodiscard]] bool done() const { return done_; }
  std::vector<Departure> take_departures() { return std::exchange(departures_, {}); }

 private:
  struct Member {
    enum class State : std::uint8_t { connected, probed, ready, active, away, closing };

    State state = State::connected;
    std::string name;
    std::string group;
    std::string outage;  ///< Why it is away.
    Interest interest;
    std::uint64_t ticket = 0;
    Time ticket_lapses_at = kNever;
    Reader* reader = nullptr;
    Duration silence_limit{};
    Duration unanswered{};  ///< At the last nudge.
    std::vector<Verdict> verdicts;
    Progress confirmed;
    Dispatcher::Parting parting = Dispatcher::Parting::died;
    bool asked_floor = false;
    bool end_told = false;
    bool served = false;  ///< It is owed nothing more.
    bool gone = false;
    std::uint64_t progress = 0;
    Time waiting_since = kNever;  ///< Since when the publisher has waited on it with no progress.
  };

  void greet(PeerId id, Member& peer, const Message& message, Time now);
  void check_tickets(Time now);
  Time end_withdrawn(PeerId id, Member& peer, Time now);
  void check_room(const Interest& interest) const;
  void admit(PeerId id, Member& peer, Time now);
  Time serve(PeerId id, Member& peer, Time now);
  bool inform(PeerId id, Member& peer, const Carrier::Standing& standing, bool hurry, Time now);
  bool check_link(PeerId id, Member& peer, const Carrier::Standing& standing);
  void check_markers(PeerId id, Member& peer);
  [[nodiscard]] Duration stall_limit(const Reader& reader) const;
  Time hold_place(Member& peer, Time now);
  Time watch_progress(PeerId id, Member& peer, Duration limit, Time now);
  void refuse(PeerId id, Member& peer, const std::string& reason, bool may_return = false);
  void close(PeerId id, Member& peer);
  void note_departure(const Member& peer, std::string cause, bool by_publisher);

  MembershipConfig config_;
  Dispatcher& dispatcher_;
  MembershipPort& port_;
  Carrier& carrier_;
  std::map<PeerId, Member> peers_;
  PeerId last_peer_ = kEveryone;
  std::vector<Departure> departures_;
  Time lossy_cutoff_ = kNever;
  Time ran_at_{};
  Time nudged_at_ = kNever;
  std::uint64_t tickets_version_ = 0;
  unsigned nudges_ = 0;
  bool done_ = false;
};

}  // namespace framecast::mcast
