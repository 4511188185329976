#pragma once

#include <atomic>
#include <bit>
#include <vector>

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// Shows a lead lane's frames to the lanes that carry their stripes, each on a thread of its own. All have
/// the same lane sequence numbers. The lead decides which frames there are, and for how long.
class LaneFeed : Immovable {
 public:
  /// How far a lane has come.
  struct Marks {
    std::uint64_t head = 0;    ///< The lead has sent the header of each frame below this, or passed it.
    std::uint64_t passed = 0;  ///< Frames below this go only as repairs.
    std::uint64_t floor = 0;   ///< And those below this not at all.

    bool operator==(const Marks&) const = default;
  };

  LaneFeed(std::uint32_t capacity, std::size_t stripes)
      : payloads_(std::bit_ceil(capacity)), stripes_(stripes) {}

  // For the lead.

  void put(std::uint64_t lane_sequence, ConstBytes payload) { payloads_[place(lane_sequence)] = payload; }
  void show(const Marks& marks) {
    if (std::exchange(shown_, marks) == marks) return;
    head_ = marks.head;
    passed_ = marks.passed;
    floor_ = marks.floor;
    news_ = true;
  }
  /// Whether the stripes have had anything new to see since the last call.
  bool take_news() { return std::exchange(news_, false); }
  /// No stripe reads a frame below this again, provided that it is below the floor that has been shown.
  [[nodiscard]] std::uint64_t released_below() const { return least(&Stripe::released); }
  [[nodiscard]] std::uint64_t sent_below() const { return least(&Stripe::sent); }

  // For each stripe.

  /// Returns the first frame that it may read. It claims them all before it looks at the floor, and the lead
  /// shows the floor before it looks at the claims, so one of the two sees the other.
  std::uint64_t attach(std::size_t stripe) {
    stripes_[stripe].released = 0;
    const std::uint64_t first = floor_;
    report(stripe, first, first);
    return first;
  }
  void detach(std::size_t stripe) { report(stripe, kNoSequence, kNoSequence); }
  /// Returns whether it has released more than before.
  bool report(std::size_t stripe, std::uint64_t sent, std::uint64_t released) {
    Stripe& own = stripes_[stripe];
    if (own.sent != sent) own.sent = sent;
    return own.released != released && own.released.exchange(released) < released;
  }
  [[nodiscard]] Marks marks() const {
    const std::uint64_t floor = floor_;  // Read against the order of `show`, so that none is past the head.
    const std::uint64_t passed = passed_;
    return {head_, passed, floor};
  }
  [[nodiscard]] ConstBytes payload(std::uint64_t lane_sequence) const {
    return payloads_[place(lane_sequence)];
  }

 private:
  struct alignas(64) Stripe {
    std::atomic<std::uint64_t> sent = kNoSequence;
    std::atomic<std::uint64_t> released = kNoSequence;
  };

  [[nodiscard]] std::size_t place(std::uint64_t lane_sequence) const {
    return lane_sequence & (payloads_.size() - 1);
  }
  [[nodiscard]] std::uint64_t least(std::atomic<std::uint64_t> Stripe::* mark) const {
    std::uint64_t found = kNoSequence;
    for (const Stripe& stripe : stripes_) found = std::min(found, (stripe.*mark).load());
    return found;
  }

  std::vector<ConstBytes> payloads_;
  std::vector<Stripe> stripes_;
  std::atomic<std::uint64_t> head_ = 0;
  std::atomic<std::uint64_t> passed_ = 0;
  std::atomic<std::uint64_t> floor_ = 0;
  alignas(64) Marks shown_;
  bool news_ = false;
};

}  // namespace framecast::mcast
