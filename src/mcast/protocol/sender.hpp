#pragma once

#include "mcast/protocol/lane.hpp"
#include "mcast/protocol/pace.hpp"
#include "mcast/protocol/repair_budget.hpp"
#include "mcast/protocol/repair_log.hpp"
#include "mcast/protocol/roster.hpp"
#include "mcast/protocol/round_trip.hpp"

namespace framecast::mcast {

/// What the publisher's side of the protocol asks of a transport. No call may call back into it.
class SenderPort : public RosterPort {
 public:
  /// Says where packets addressed to `peer` go, and how many bytes of them may be on their way at once.
  virtual void route(PeerId peer, std::uint32_t repair_port, std::size_t bytes_in_flight) = 0;
  /// As `ByteStream::clear_round_trip`, of the connection for this peer's packets.
  [[nodiscard]] virtual Duration clear_round_trip(PeerId /*peer*/) const { return {}; }
  /// The key for READs of this payload.
  [[nodiscard]] virtual std::uint32_t read_key(const std::byte* /*payload*/) const { return 0; }
  /// Makes it known, to a lossy peer that READs whole frames, that those below `turn` may now be overwritten.
  virtual void revoke(PeerId /*peer*/, std::uint64_t /*turn*/) {}
};

struct SenderConfig : RosterConfig {
  bool readable = false;  ///< Subscribers can READ the window. On a reliable link, they READ every frame.
  bool reliable = false;  ///< Packets are lost only to damage, and there is no multicast.
  std::uint32_t first_packet = 0;
};

struct SenderCounters {
  std::uint64_t fragments = 0;         ///< Sent for the first time.
  std::uint64_t repair_fragments = 0;  ///< Resent or granted.
  std::uint64_t sent_bytes = 0;        ///< Headers and payloads of all packets, and granted bytes.
  std::uint64_t rejected = 0;          ///< Malformed, damaged or stray feedback.
  std::uint64_t shared_repair_fragments = 0;
};

/// The publisher's side of the protocol, for one transport: it cuts frames into packets within the
/// subscribers' credit, and repairs what they report missing. It does no I/O and reads no clock.
///
/// Subscribers share the multicast lane, except that workers, and all on a reliable link, have a lane each.
/// Only `exchange` touches the dispatcher.
class Sender final : Carrier, Immovable {
 public:
  Sender(const SenderConfig& config, Dispatcher& dispatcher, SenderPort& port);

  [[nodiscard]] PeerId next_peer() const { return roster_.last_peer() + 1; }
  void on_connect(PeerId id, Time now) { roster_.on_connect(id, now); }
  void on_close(PeerId id, std::string_view why, Hangup hangup = Hangup::closed);
  /// Every connection has been cut off.
  void on_link_closed(std::string_view why);
  /// Takes the transport's part of `config`, whose layout is as before.
  void on_link_opened(const SenderConfig& config);
  /// From a subscriber's reliable connection.
  void on_message(PeerId id, ConstBytes bytes, Time now);
  /// Feedback that may have come from anywhere.
  void on_datagram(ConstBytes bytes, Time now);
  /// In place of `on_datagram`, if the checksum is wrong.
  void on_damaged() { ++counters_.rejected; }
  /// Whose second connection this first message opens, if it shows the ticket.
  std::optional<PeerId> on_attach(ConstBytes bytes);

  /// Takes new frames and gives back slots. Returns when to call again.
  Time exchange(std::uint64_t finished_batches, Time now);
  /// Grants READs, and adds the packets that are due: probes, repairs within the budget, new fragments, other
  /// repairs, and then heartbeats.
  void fill(PacketBatch& batch, Time now);
  /// When the last `fill` will have more to add, even if nothing else happens.
  [[nodiscard]] Time fill_due() const;

  /// Whether the stream has ended, and no subscriber or batch needs anything more.
  [[nodiscard]] bool done() const;
  [[nodiscard]] bool idle() const { return seats_.empty(); }
  [[nodiscard]] const SenderCounters& counters() const { return counters_; }
  Roster& roster() { return roster_; }

 private:
  static constexpr std::size_t kLoggedFragments = 8192;
  static constexpr std::size_t kLoggedOnReliable = 512;

  struct Repair {
    Gap range;
    std::uint32_t stamp;
    std::uint32_t next_packet;
    Time came;
  };

  struct Seat {
    PeerId id;
    std::unique_ptr<Lane> own;
    Lane* lane;
    Interest interest;
    std::uint32_t ring_entries;
    bool reads;
    Reader* reader = nullptr;                      ///< While it is receiving.
    Status status{.received_below = kNoSequence};  ///< A lossless seat pins what it lacks until it is gone.
    bool connected = true;
    bool unreleased = false;  ///< It is required, and has yet to release some frame.
    std::uint64_t progress = 0;
    engine::Fifo<Repair> repairs{1024};
    Duration round_trip{};
    Pace pace{};         ///< For all that it is sent.
    Pace repair_pace{};  ///< Its own repairs take no credit, so this keeps them to its window.
    RepairBudget budget{};
    std::vector<Time> fed_at{};  ///< By turn, in a ring, if it takes the latest over a reliable link.

    [[nodiscard]] bool lossy() const { return is_lossy(interest.delivery); }
    [[nodiscard]] bool guest() const { return interest.role == Role::guest; }
    void note_sent(std::size_t fragments, Time now) {
      pace.spend(fragments, now);
      budget.earn(fragments);
    }
  };

  /// What a lane's subscribers, taken together, allow just now.
  struct Flow {
    Lane::Credit credit{};
    std::size_t members = 0;
    bool waiting = false;
  };

  // In sender_seats.cpp: which frames enter and leave each lane.
  void greet(PeerId id, const Hello& hello) override;
  [[nodiscard]] bool own_tap(Delivery delivery) const override;
  void seat(PeerId id, Reader& reader, Start& start, Time now) override;
  [[nodiscard]] Standing standing(PeerId id) const override;
  void unseat(PeerId id) override;
  void forget(PeerId id) override;
  [[nodiscard]] std::uint64_t lossy_depth(const Interest& interest) const;
  bool afford(SlotId slot);
  [[nodiscard]] bool link_is_idle(const Seat& seat, Time now) const;
  void feed_own(Seat& seat, Time now);
  /// Whether subscribers READ every frame.
  [[nodiscard]] bool lends() const { return config_.reliable && config_.readable; }
  bool revoke_contested(Time now);
  void tend_own(std::uint64_t finished_batches, Time now);
  void tend_shared(Time now);
  void choose_tap(Tap::Kind kind, std::uint64_t first, Time now);

  // In sender_repair.cpp.
  static RepairLog::Request request_of(const Seat& seat, const Repair& repair, std::uint32_t offset);
  void queue_repairs(Seat& seat, const Gaps& gaps, Time now);
  void add_repairs(PacketBatch& batch, Seat& seat, Flow& group, Time now);
  std::uint32_t mend(PacketBatch& batch, Seat& seat, const Repair& repair, Flow& group, Time now);
  std::uint32_t grant(Seat& seat, const Repair& repair, std::uint32_t stamp, Time now);

  bool on_feedback(PeerId id, const Message& message, Time now);
  static bool on_status(Seat& seat, const Status& status);
  /// If these give false, they see to another `fill` for when they would not.
  bool reached(Time time, Time now);
  bool allows(const Pace& pace, Time now) { return pace.allowance(now) > 0 || reached(pace.due(), now); }
  Flow flow_of(const Seat& seat, Time now);
  Flow group_flow(Time now);
  void add_probes(PacketBatch& batch, Time now);
  std::size_t add_new(PacketBatch& batch, Lane& lane, const Flow& flow, Time now);
  void add_shared(PacketBatch& batch, Time now);
  [[nodiscard]] static Lane::Credit credit_of(const Seat& seat);
  [[nodiscard]] static bool awaits(const Seat& seat);

  SenderConfig config_;
  Dispatcher& dispatcher_;
  SenderPort& port_;
  Roster roster_;
  Lane shared_;
  std::unique_ptr<Tap> shared_tap_;  // While the shared lane has a subscriber.
  std::map<PeerId, Seat> seats_;
  std::vector<std::unique_ptr<Lane>> draining_;  // Of subscribers that have gone.
  std::vector<std::uint64_t> afforded_at_;       // By slot: the round in which a lossy lane last had it.
  std::vector<int> borrowers_;  // By slot: the lossy lanes that have it. Zeros between calls.
  std::uint64_t round_ = 0;
  std::uint32_t afforded_ = 0;
  PeerId last_fed_ = kEveryone;
  PeerId last_served_ = kEveryone;
  Time probe_due_{};
  Time held_until_ = kNever;
  RepairLog log_;
  SenderCounters counters_;
};

}  // namespace framecast::mcast
