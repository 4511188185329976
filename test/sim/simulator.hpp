#pragma once

// Runs the production Senders, Connections and Sequencers over a simulated network, in simulated time. A
// scenario and its seed decide everything, so any failure repeats.

#include <string>
#include <vector>

#include "framecast/core/range.hpp"
#include "mcast/protocol/receiver.hpp"
#include "mcast/protocol/sender.hpp"

namespace framecast::test {

struct Outage {
  enum class Kind : std::uint8_t {
    pause,      ///< The process is stopped.
    partition,  ///< A subscriber's link is down.
    crash,      ///< The process dies, and a new one starts afterwards.
  };

  Kind kind;
  Duration at;
  Duration lasts;
};

/// What lies on the way to one subscriber.
struct SimLink {
  std::optional<double> loss{};  ///< In place of the scenario's.
  Duration packet_time{};        ///< For a full packet, at its slowest part.
  std::uint32_t queue = 0;       ///< Packets that may wait there. It drops any more.
};

struct SimSubscriber {
  Duration joins_at{};
  std::uint32_t slots = 4;
  std::uint32_t ring_entries = 64;
  bool reads = false;  ///< As on rdma: repair is by granted READ, and a long partition breaks the connection.
  Duration longest_hold{};                  ///< Each frame is held for a random time up to this.
  std::uint64_t leaves_after = UINT64_MAX;  ///< Frames.
  std::uint64_t stalls_after = UINT64_MAX;  ///< Frames. It then releases no more, and never joins again.
  Delivery delivery = Delivery::lossless;   ///< Workers are all of one group.
  double rejections = 0;                    ///< The share of its frames that a worker rejects.
  SimLink link{};
  std::vector<Outage> outages{};      ///< In order, and apart.
  bool required = false;              ///< It is lossless, and never leaves.
  bool can_move = false;              ///< To tcp.
  std::optional<Duration> deaf_at{};  ///< From then on no multicast reaches it, so it must be able to move.
  bool damaged_start = false;         ///< The first Start that it is sent breaks the connection off.
  Duration busy_for{};                ///< After each frame, before its program asks for the next.
  /// If above zero, its frames land in a pool, which so many other publishers fill and empty at random.
  std::uint32_t rivals = 0;
  bool unstriped = false;  ///< It declines the stripes. So does one that READs.
  bool fickle = false;     ///< It changes its mind about that with each try.

  // In a tree.
  bool forwards = true;
  bool hidden = false;                  ///< No other subscriber can reach it.
  std::uint16_t host = 0;               ///< Those with the same number share a host, unless it is zero.
  std::optional<Duration> send_time{};  ///< In place of the scenario's.

  std::optional<Range> bytes{};  ///< That it keeps of each frame.
};

struct Scenario {
  std::uint64_t seed = 1;
  mcast::Layout layout{.frame_bytes = 2000, .control_bytes = 8, .fragment_bytes = 128};
  std::uint64_t frames = 50;  ///< In each run of the publisher.
  bool varying_sizes = true;
  std::uint32_t slots = 4;
  Duration frame_interval{};
  std::uint32_t first_packet = 0;
  std::vector<SimSubscriber> subscribers{{}};  ///< The publisher waits for those that join at time zero.

  /// For every packet and every datagram of feedback, at each receiver.
  double loss = 0;
  double burstiness = 0;  ///< The chance that the packet after a lost one is lost too.
  double duplication = 0;
  Duration jitter{};  ///< Enough of it reorders packets.
  /// Drops the first multicast of the fragment at this position.
  std::optional<mcast::Position> drop_once{};
  std::uint32_t history = 0;
  double shared_loss = 0;  ///< Before the switch, so that everyone misses the packet.
  Duration latency = std::chrono::microseconds(20);
  Duration stall_limit = std::chrono::seconds(20);
  std::uint64_t first_sequence = 0;
  Duration clock = std::chrono::seconds(1);  ///< At time zero.
  std::vector<Outage> outages{};             ///< The publisher's.
  bool markers = true;                       ///< Before every eighth frame.
  bool live = false;
  bool patient = false;
  /// All subscribers start on tcp, where packets come in order, and those that are lost were damaged.
  bool reliable = false;
  std::uint32_t stripes = 0;
  bool packs = false;  ///< Small frames share packets, as on udp and tcp.
  bool tree = false;   ///< Subscribers on tcp can form one.
  /// How long a full packet of the tree takes to leave the publisher's host, or a subscriber's.
  Duration send_time{};
  bool partitions = false;  ///< The stripes are such.

  [[nodiscard]] mcast::Stripe first_stripe() const {
    return {0, stripes, partitions ? static_cast<std::uint32_t>(divide_up(layout.frame_bytes, stripes)) : 0};
  }

  /// Whether the publisher waits for this subscriber, and so owes it every frame.
  [[nodiscard]] bool waits_for(const SimSubscriber& plan) const {
    return plan.delivery == Delivery::lossless && (plan.required || !live);
  }
  /// Everything above, drawn from the seed.
  static Scenario random(std::uint64_t seed);
  /// When the last outage is over, if there is any. The last frame waits until everyone is back after that.
  [[nodiscard]] std::optional<Duration> healed_at() const;
};

struct SimResult {
  /// Of its last life, with the publisher's last run. Frames are counted from the scenario's first.
  struct Subscriber {
    std::uint64_t first = 0;
    std::uint64_t delivered = 0;
    std::uint64_t missed = 0;
    std::uint64_t end = 0;  ///< One past the highest that it had.
    mcast::Session::Cause cause = mcast::Session::Cause::failed;
    std::string why;
    mcast::ReceiverCounters counters;
    std::uint64_t ring_overruns = 0;
    Duration longest_latency{};
    std::uint64_t stalest = 0;  ///< The most newer frames that had been published when it got one.
    std::uint64_t rejoins = 0;
    bool reliable = false;               ///< It ended on tcp.
    bool dropped = false;                ///< By any run of the publisher.
    std::uint64_t repeats = 0;           ///< In all its lives.
    bool in_tree = false;                ///< At the end.
    std::uint64_t forwarded_bytes = 0;   ///< To other hosts, in all its lives.
    std::uint64_t from_other_hosts = 0;  ///< Bytes of the tree's packets, likewise.
    bool fed_by_lossy = false;           ///< At any time.
    Duration longest_pause{};            ///< From one frame to the next.
  };

  std::vector<Subscriber> subscribers;
  // The rest is of the publisher's last run.
  mcast::SenderCounters sender;
  std::vector<mcast::Departure> departures;
  std::vector<GroupAccount> groups;
  std::uint64_t done = 0;      ///< Distinct frames that workers marked done.
  std::uint64_t reported = 0;  ///< Frames that workers were told that their group had lost.
  Duration last_published{};   ///< After the first.
  Duration
      longest_delay{};  ///< From when a frame was due until it was published, but for the first and last.
  std::uint64_t payload_bytes = 0;
  std::uint64_t packets = 0;     ///< But for heartbeats.
  std::uint64_t wire_bytes = 0;  ///< Packets, messages and READs, as the wires count them.
  Duration elapsed{};

  [[nodiscard]] double overhead() const {
    return static_cast<double>(wire_bytes) / static_cast<double>(payload_bytes);
  }
};

inline constexpr std::uint16_t kSimAttempts = 3;
inline constexpr Duration kSimSilenceLimit = std::chrono::minutes(1);

/// Throws, naming the seed, if a frame is wrong, torn, out of order, changes while held or goes missing
/// unannounced; if a required subscriber, over all its lives, does not release every frame, or gets one twice
/// with no flag; if an account is wrong; if a slot or a peer is never given back; or if the run does not end.
SimResult simulate(const Scenario& scenario);

}  // namespace framecast::test
