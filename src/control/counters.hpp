#pragma once

// What members report about themselves. proto/framecast/v1/control.proto documents each field.

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <vector>

#include "framecast/core/account.hpp"
#include "framecast/core/delivery.hpp"
#include "framecast/core/path.hpp"

namespace framecast::control {

using MemberId = std::uint64_t;

/// Every cause for which a frame is lost.
inline constexpr std::array kLosses{Missed::Cause::source, Missed::Cause::network, Missed::Cause::broken,
                                    Missed::Cause::lagged, Missed::Cause::attempts};

struct Losses {
  std::uint64_t source = 0;
  std::uint64_t network = 0;
  std::uint64_t broken = 0;
  std::uint64_t lagged = 0;
  std::uint64_t attempts = 0;

  [[nodiscard]] std::uint64_t all() const { return source + network + broken + lagged + attempts; }
  /// For a cause of loss, and not of skipping.
  std::uint64_t& operator[](Missed::Cause cause) {
    switch (cause) {
      case Missed::Cause::source: return source;
      case Missed::Cause::network: return network;
      case Missed::Cause::lagged: return lagged;
      case Missed::Cause::attempts: return attempts;
      default: return broken;
    }
  }
};

struct Latency {
  /// In seconds. The last count is of those above them all.
  static constexpr std::array kBounds{1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0};

  std::array<std::uint64_t, kBounds.size() + 1> counts{};
  double seconds = 0;

  /// A negative time, from clocks that disagree, counts as zero.
  void add(double time) {
    ++counts[static_cast<std::size_t>(std::ranges::lower_bound(kBounds, time) - kBounds.begin())];
    seconds += std::max(time, 0.0);
  }
  [[nodiscard]] std::uint64_t count() const {
    return std::accumulate(counts.begin(), counts.end(), std::uint64_t{0});
  }
};

struct Counters {
  std::uint64_t frames = 0;
  std::uint64_t bytes = 0;
  Losses lost{};
  std::uint64_t backlog = 0;
  std::vector<Path> paths{};  ///< Only each one's transport, interface, stripes and flags travel.
  std::uint64_t skipped = 0;
  Delivery delivery = Delivery::lossless;
  std::vector<std::string> holders{};
  std::uint64_t lag = 0;
  std::int64_t reported_ns = 0;
  std::uint64_t fragments = 0;
  std::uint64_t repairs = 0;
  std::uint64_t dropped_subscribers = 0;
  std::uint64_t given_up = 0;
  std::uint64_t descriptor_limit = 0;
  std::map<MemberId, std::uint64_t> lags{};
  Latency latency{};
  std::map<MemberId, MemberId> forwarders{};

  /// Each once, in the order of the paths.
  [[nodiscard]] std::vector<Transport> transports() const {
    std::vector<Transport> found;
    for (const Path& path : paths) {
      if (std::ranges::count(found, path.transport) == 0) found.push_back(path.transport);
    }
    return found;
  }
};

}  // namespace framecast::control
