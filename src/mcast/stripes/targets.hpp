#pragma once

#include <atomic>
#include <bit>
#include <vector>

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// Tells a subscriber's stripes where frames land, and its lead when they have. It takes no lock.
class StripeTargets : Immovable {
 public:
  /// Frames from `floor` up to `limit` have a target. The lead has finished with those below.
  struct Span {
    std::uint64_t floor;
    std::uint64_t limit;
  };

  StripeTargets(std::uint32_t slots, std::size_t stripes)
      : targets_(std::bit_ceil(slots)), settled_(stripes) {}

  // For the lead.

  /// Frames come in order, and one is left out only when all before it are over.
  void put(std::uint64_t lane_sequence, Bytes frame) {
    Target& target = at(lane_sequence);
    target.frame = frame;
    target.parts.store(0, std::memory_order_relaxed);
  }
  void show(Span span) {
    floor_ = span.floor;
    limit_ = span.limit;
  }
  /// Nothing while some stripe may yet write the frame. Then whether all of them have.
  std::optional<bool> whole(std::uint64_t lane_sequence) {
    const auto over = [&](const Mark& mark) { return mark.below > lane_sequence; };
    if (!std::ranges::all_of(settled_, over)) return std::nullopt;
    return at(lane_sequence).parts == settled_.size();
  }

  // For each stripe.

  [[nodiscard]] Span span() const {
    const std::uint64_t limit = limit_;  // Read against the order of `show`, so that the span has no hole.
    return {floor_, limit};
  }
  Bytes frame(std::uint64_t lane_sequence) { return at(lane_sequence).frame; }
  void on_part(std::uint64_t lane_sequence) { ++at(lane_sequence).parts; }
  /// The stripe writes no frame below this again. Returns whether the lead can now finish with one.
  bool settle(std::size_t stripe, std::uint64_t below) {
    const std::uint64_t before = settled_[stripe].below;
    if (below <= before) return false;
    settled_[stripe].below = below;
    return std::ranges::all_of(settled_, [&](const Mark& mark) { return mark.below > before; });
  }

 private:
  struct Target {
    Bytes frame;
    std::atomic<std::size_t> parts = 0;
  };
  struct alignas(64) Mark {
    std::atomic<std::uint64_t> below = 0;
  };

  Target& at(std::uint64_t lane_sequence) { return targets_[lane_sequence & (targets_.size() - 1)]; }

  std::vector<Target> targets_;
  std::vector<Mark> settled_;
  std::atomic<std::uint64_t> floor_ = 0;
  std::atomic<std::uint64_t> limit_ = 0;
};

}  // namespace framecast::mcast
