#pragma once

#include "mcast/protocol/packet_batch.hpp"
#include "mcast/protocol/round_trip.hpp"

namespace framecast::mcast {

/// Who has lately asked for which fragment, and when it was last sent again. It has a fixed size, and to
/// forget a fragment only costs a repair.
class RepairLog {
 public:
  enum class Need : std::uint8_t {
    met,  ///< A repair has crossed the request.
    own,
    shared,
  };

  struct Request {
    PeerId lane;  ///< kEveryone for the group's.
    PeerId from;
    Position position;
    Time since;                 ///< Repairs from then on had yet to reach the subscriber when it asked.
    std::uint32_t next_packet;  ///< So had those that were sent after this packet.
  };

  /// `entries` is a power of two.
  RepairLog(const Layout& layout, std::size_t entries) : layout_(layout), entries_(entries) {}

  void ask(const Request& request) {
    if (need(request) == Need::met) return;
    Entry& entry = claim(request);
    entry.shared = entry.shared || (entry.asker != kEveryone && entry.asker != request.from);
    entry.asker = request.from;
  }

  [[nodiscard]] Need need(const Request& request) const {
    const Entry& entry = entries_[place(request)];
    if (!entry.is(request)) return Need::own;
    const bool covered = entry.sent_to == kEveryone || entry.sent_to == request.from;
    const bool queued = distance(request.next_packet, entry.next_packet) > 0 &&
                        entry.sent_at >= request.since - RoundTrip::kLongest;
    if (covered && (queued || entry.sent_at >= request.since)) return Need::met;
    return entry.shared ? Need::shared : Need::own;
  }

  void answer(const Request& request, PeerId to, std::uint32_t next_packet, Time now) {
    Entry& entry = claim(request);
    if (to == kEveryone) entry = {entry.position};
    entry.sent_to = to;
    entry.next_packet = next_packet;
    entry.sent_at = now;
  }

 private:
  struct Entry {
    Position position{kNoSequence};
    PeerId lane = kEveryone;
    PeerId asker = kEveryone;
    PeerId sent_to = kEveryone;
    std::uint32_t next_packet = 0;
    bool shared = false;
    Time sent_at = Time::min();

    [[nodiscard]] bool is(const Request& request) const {
      return position == request.position && lane == request.lane;
    }
  };

  // An odd stride spreads frames that are all smaller than the largest.
  [[nodiscard]] std::size_t place(const Request& request) const {
    const std::uint64_t stride = layout_.fragments(layout_.frame_bytes) | 1U;
    const std::uint64_t fragment = request.position.offset / layout_.fragment_bytes;
    return (request.position.lane_sequence * stride + fragment + std::uint64_t{request.lane} * 2731) &
           (entries_.size() - 1);
  }

  Entry& claim(const Request& request) {
    Entry& entry = entries_[place(request)];
    if (!entry.is(request)) entry = {request.position, request.lane};
    return entry;
  }

  Layout layout_;
  std::vector<Entry> entries_;
};

}  // namespace framecast::mcast
