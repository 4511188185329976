#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "framecast/core/delivery.hpp"
#include "framecast/core/description.hpp"
#include "framecast/core/path.hpp"

namespace framecast {

/// A subscriber in a publisher's tree. Its parent is the last one before it that is less deep.
struct TreePlace {
  std::size_t subscriber = 0;  ///< An index into `StreamInfo::subscribers`.
  std::size_t depth = 0;       ///< Zero if the publisher itself sends to it.
};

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
  std::string held_back_by{};              ///< The names in `holders`, with commas between.
  std::uint64_t lag = 0;                   ///< In frames: that of the holders or, for a subscriber, its own.
  /// False if it reports to a daemon that this client was not given. Its counters are then zero.
  bool reported = true;
  /// The subscribers that hold a publisher back: those that lag most, by half its window or more, or else the
  /// required ones that are missing.
  std::vector<std::string> holders{};
  std::uint64_t source = 0;                  ///< A publisher's.
  std::optional<Description> description{};  ///< A publisher's own.
  bool sealed = false;                       ///< A publisher's frames leave its host encrypted.
  std::vector<TreePlace>
      tree{};  ///< A publisher's subscribers that pass its frames on by `tcp`, or get them so.
};

/// A stream in the registry.
struct StreamInfo {
  std::string name{};
  std::optional<Description> description{};  ///< Its newest publisher's. Absent while it has none.
  std::vector<MemberInfo> publishers{};
  std::vector<MemberInfo> subscribers{};
};

}  // namespace framecast
