#pragma once

#include "mcast/protocol/congestion.hpp"
#include "mcast/protocol/reassembly.hpp"
#include "mcast/protocol/round_trip.hpp"
#include "mcast/protocol/session.hpp"

namespace framecast::mcast {

/// Compares what a lane has sent with what has arrived. It reports each gap to the publisher, and again on a
/// timer until it is filled.
class LossDetector : Immovable {
 public:
  LossDetector(const ReceiverConfig& config, Session& session, Reassembly& frames, Congestion& congestion)
      : config_(config), session_(session), frames_(frames), congestion_(congestion) {}

  void start_at(const Start& start) {
    sent_ = ripe_ = reported_ = {start.lane_sequence, 0};
    next_packet_ = start.packet;
  }

  /// A numbered packet or a heartbeat has come. All before `position` had been sent when it was.
  void on_sent(Position position, const Prefix& prefix, Time now) {
    const bool counted = prefix.type != Type::heartbeat;
    const std::int32_t skipped = distance(next_packet_, prefix.number);
    if (skipped > 0) congestion_.on_skip(static_cast<std::uint32_t>(skipped), now);
    if (counted && skipped >= 0) congestion_.on_arrival(now);
    if (counted && skipped < -1) congestion_.on_late();
    if (position > sent_ || skipped >= 0) next_packet_ = prefix.number + (counted ? 1 : 0);
    sent_ = std::max(sent_, position);
  }

  /// That packet has had further frames, up to here.
  void on_also_sent(Position position) { sent_ = std::max(sent_, position); }

  /// A repair has come, whether or not it was still needed.
  void on_any_repair() { asked_in_vain_ = {}; }
  /// A repair has come with the stamp of the report that asked for it.
  void on_stamp(std::uint32_t stamp, Time now) { round_trip_.sample(stamp, now); }
  /// A repair has filled part of this frame.
  void on_repair(Reassembly::Frame& frame, Time now);

  /// Sends the reports that are due. Returns when to call again.
  Time advance(Time now);
  [[nodiscard]] std::uint32_t next_packet() const { return next_packet_; }

 private:
  bool report_holes(Position from, Position until, Time now);
  void report_new_gaps(Time now);
  void report_old_gaps(Time now);
  void send_nak(Time now);
  void check_repairs_arrive(Time now);

  const ReceiverConfig& config_;
  Session& session_;
  Reassembly& frames_;
  Congestion& congestion_;
  RoundTrip round_trip_;
  Position sent_;  // All before this is known to have been sent.
  Position ripe_;  // All before this would have come by now.
  Position ripening_;
  Time ripe_at_ = kNever;
  Position reported_;  // All that is missing before this has been asked for at least once.
  std::uint32_t next_packet_ = 0;
  Time retry_at_ = kNever;
  Nak nak_;
  Time asked_again_at_{};
  Duration asked_in_vain_{};  // With no repair at all, while the publisher was heard.
};

}  // namespace framecast::mcast
