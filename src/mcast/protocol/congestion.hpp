#pragma once

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// What a subscriber learns about its link from a lane's packet numbers. docs/design.md has the reasons.
class Congestion {
 public:
  Congestion(std::uint32_t ring_entries, std::size_t packet_bytes);

  /// The packets that may be on their way at once.
  [[nodiscard]] std::uint32_t window() const { return static_cast<std::uint32_t>(window_); }
  /// The least time from one packet to the next. Zero unless the smallest window still loses most of them.
  [[nodiscard]] Duration spacing() const { return spacing_; }
  /// How long a missing packet may yet be only late.
  [[nodiscard]] Duration patience() const { return patience_; }

  void on_arrival(Time now);
  /// So many packets were passed over.
  void on_skip(std::uint32_t packets, Time now);
  /// One of those has come after all.
  void on_late();
  void on_repair() { ++round_.repairs; }

 private:
  struct Round {
    Time began = kNever;
    std::int64_t arrived = 0;
    std::int64_t lost = 0;
    std::int64_t repairs = 0;
    bool reordered = false;
  };

  void resize(double change);
  void review(Time now);

  double most_;
  double least_;
  double step_;
  double window_;
  std::uint64_t since_loss_ = 0;
  bool starting_ = true;
  Round round_;
  int bad_rounds_ = 0;
  Duration spacing_{};
  Duration patience_{};
};

}  // namespace framecast::mcast
