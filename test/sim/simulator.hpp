#pragma once

// Runs the production Sender and Receivers over a simulated network, in simulated time. A scenario and its
// seed decide everything, so any failure repeats.

#include <string>
#include <vector>

#include "mcast/protocol/receiver.hpp"
#include "mcast/protocol/sender.hpp"

namespace framecast::test {

struct SimSubscriber {
  Duration joins_at{};
  std::uint32_t slots = 4;
  std::uint32_t ring_entries = 64;
  bool reads = false;                       ///< Repair by granted READ, as on rdma, rather than by resending.
  Duration longest_hold{};                  ///< Each frame is held for a random time up to this.
  std::uint64_t leaves_after = UINT64_MAX;  ///< Frames.
  std::uint64_t stalls_after = UINT64_MAX;  ///< Frames. It then releases no more.
  Delivery delivery = Delivery::lossless;   ///< Workers are all of one group.
  double rejections = 0;                    ///< The share of its frames that a worker rejects.
};

struct Scenario {
  std::uint64_t seed = 1;
  mcast::Layout layout{.frame_bytes = 2000, .control_bytes = 8, .fragment_bytes = 128};
  std::uint64_t frames = 50;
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

  /// Everything above, drawn from the seed.
  static Scenario random(std::uint64_t seed);
};

struct SimResult {
  struct Subscriber {
    std::uint64_t first = 0;
    std::uint64_t delivered = 0;
    std::uint64_t end = 0;  ///< One past the highest sequence number that it had.
    mcast::Session::Cause cause = mcast::Session::Cause::failed;
    std::string why;
    mcast::ReceiverCounters counters;
    std::uint64_t ring_overruns = 0;
    Duration longest_latency{};
  };

  std::vector<Subscriber> subscribers;
  mcast::SenderCounters sender;
  std::vector<mcast::Departure> departures;
  std::vector<GroupAccount> groups;
  std::uint64_t done = 0;  ///< Distinct frames that workers marked done.
  Duration last_published{};
  std::uint64_t payload_bytes = 0;
  Duration elapsed{};
};

inline constexpr std::uint16_t kSimAttempts = 3;
inline constexpr Duration kSimStallLimit = std::chrono::seconds(20);

/// Throws, naming the seed, if a frame is wrong, torn, out of order or changes while held, or if the run
/// does not end.
SimResult simulate(const Scenario& scenario);

}  // namespace framecast::test
