#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/fifo.hpp"
#include "mcast/protocol/packet_batch.hpp"

namespace framecast::mcast {

/// What the publisher's side of the protocol asks of a transport. No call may call back into it.
class SenderPort {
 public:
  virtual ~SenderPort() = default;
  /// Sends reliably and in order. Returns false if there is no room just now.
  virtual bool tell(PeerId peer, ConstBytes message) = 0;
  /// Says where packets addressed to `peer` go.
  virtual void route(PeerId peer, std::uint32_t repair_port) = 0;
  /// Ends the connection after what was told. Report `on_close` once the peer can READ nothing more.
  virtual void close(PeerId peer) = 0;
};

struct SenderConfig {
  Identity identity{};
  std::uint64_t ticket = 0;
  std::uint64_t source = 0;
  Layout layout{};
  std::uint32_t slots = 0;
  Duration stall_limit{};
  std::optional<std::uint32_t> read_key{};  ///< Present if subscribers can READ the window.
  std::uint32_t feedback_port = 0;
  std::uint32_t first_packet = 0;
};

/// A subscriber that stopped receiving without saying goodbye.
struct Departure {
  std::string name;
  std::string cause;
};

/// One subscriber, as its publisher sees it.
struct Peer {
  enum class State : std::uint8_t { connected, probed, active, closing };
  struct Repair {
    Gap range;
    std::uint32_t stamp;
  };

  State state = State::connected;
  std::string name;
  std::uint32_t ring_entries = 0;
  bool reads = false;
  bool end_told = false;
  Status status{.received_below = kNoSequence};  ///< Pins the frames it has not received, until it is gone.
  Time waiting_since = kNever;  ///< Since when the publisher has waited on it with no progress.
  engine::Fifo<Repair> repairs{1024};
};

/// A publisher's subscribers: who may join, how far each has got, and who has stalled.
class Roster {
 public:
  /// How far the publisher has got.
  struct Progress {
    Position next;  ///< The next fragment to go out for the first time.
    std::uint32_t next_packet = 0;
    std::uint64_t published = 0;
    std::optional<std::string> ending;  ///< Present once no more will be published: empty, or the failure.
  };

  Roster(const SenderConfig& config, const Progress& progress, SenderPort& port)
      : config_(config), progress_(progress), port_(port) {}

  void on_connect(PeerId id, Time now);
  void on_close(PeerId id, std::string_view why);
  /// Takes a message of the handshake, or a goodbye. Returns whether it is now worth probing at once.
  bool on_message(PeerId id, const std::optional<Message>& message);
  /// Returns false if it claims what was never sent.
  bool on_status(Peer& peer, const Status& status) const;
  /// Announces the end, and drops whoever has stalled. Returns when to call again.
  Time advance(Time now);

  bool tell(PeerId id, const Body& body);

  /// Null unless the subscriber is receiving.
  Peer* active(PeerId id);
  std::map<PeerId, Peer>& peers() { return peers_; }
  [[nodiscard]] const std::map<PeerId, Peer>& peers() const { return peers_; }
  [[nodiscard]] std::size_t count(Peer::State state) const;
  [[nodiscard]] std::uint64_t admitted() const { return admitted_; }
  /// Whether the publisher is waiting for this subscriber's acknowledgement or credit.
  [[nodiscard]] bool awaits(const Peer& peer) const;
  /// The least that any subscriber has received, or kNoSequence.
  [[nodiscard]] std::uint64_t received_below() const;
  std::vector<Departure> take_departures() { return std::exchange(departures_, {}); }

 private:
  bool greet(PeerId id, Peer& peer, const Message& message);
  void admit(PeerId id, Peer& peer);
  void refuse(PeerId id, Peer& peer, const std::string& reason);
  void close(PeerId id, Peer& peer);

  const SenderConfig& config_;
  const Progress& progress_;
  SenderPort& port_;
  std::map<PeerId, Peer> peers_;
  std::uint64_t admitted_ = 0;
  std::vector<Departure> departures_;
};

}  // namespace framecast::mcast
