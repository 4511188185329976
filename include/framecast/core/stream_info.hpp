#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "framecast/core/delivery.hpp"
#include "framecast/core/description.hpp"
#include "framecast/core/path.hpp"

namespace framecast {

/// A publisher or subscriber, as it last reported itself to the daemon.
struct MemberInfo {
  std::string name{};
  std::string host{};
  std::vector<Transport> transports{};  ///< Empty for a subscriber that has no publisher yet.
  std::uint64_t frames = 0;             ///< Published or delivered.
  std::uint64_t bytes = 0;
  std::uint64_t lost = 0;
  std::uint64_t backlog = 0;  ///< Slots in use: frames not yet received by all, or not yet released.
  std::uint64_t skipped = 0;
  Delivery delivery = Delivery::lossless;  ///< A subscriber's.
  std::string held_back_by{};  ///< The subscriber that lags a publisher by half its window or more.
  std::uint64_t lag = 0;       ///< In frames: that subscriber's or, for a subscriber, its own.
  bool reported =
      true;  ///< If not, it reports to a daemon that this client was not given, and counts nothing.
};

struct StreamInfo {
  std::string name{};
  std::optional<Description> description{};  ///< Absent until a publisher opens the stream.
  std::vector<MemberInfo> publishers{};
  std::vector<MemberInfo> subscribers{};
};

}  // namespace framecast
