#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "framecast/core/description.hpp"
#include "framecast/core/path.hpp"

namespace framecast {

/// A run of one publisher's frames that were not delivered, and why.
struct Missed {
  enum class Cause : std::uint8_t {
    superseded,    ///< Skipped: `latest` had a newer frame.
    overrun,       ///< Skipped: a `best_effort` reader did not take them in time.
    other_worker,  ///< Skipped: they went to the group's other members.
    source,        ///< Lost: the source declared that it dropped them.
    network,       ///< Lost: they could not be repaired by the deadline.
    broken,        ///< Lost: a publisher died, this subscriber was dropped or cut off, or the group had no
                   ///< member. A void frame is lost in this way.
    attempts,      ///< Lost: no worker marked them done within the attempt limit.
    lagged,        ///< Lost: a live source needed their slots before this subscriber, or a worker, took them.
    other_source,  ///< Skipped: they are not of the subscriber's `sources`.
  };

  std::uint64_t first = 0;  ///< A sequence number.
  std::uint64_t count = 0;
  Cause cause = Cause::superseded;

  /// Whether they were lost, rather than skipped on purpose.
  [[nodiscard]] constexpr bool lost() const { return cause >= Cause::source && cause <= Cause::lagged; }
  bool operator==(const Missed&) const = default;
};

constexpr std::string_view to_string(Missed::Cause cause) {
  switch (cause) {
    case Missed::Cause::superseded: return "superseded";
    case Missed::Cause::overrun: return "overrun";
    case Missed::Cause::other_worker: return "other_worker";
    case Missed::Cause::source: return "source";
    case Missed::Cause::network: return "network";
    case Missed::Cause::attempts: return "attempts";
    case Missed::Cause::lagged: return "lagged";
    case Missed::Cause::other_source: return "other_source";
    case Missed::Cause::broken: break;
  }
  return "broken";
}

/// What became of the frames from `first` on: published = delivered + skipped + lost, always.
struct Tally {
  std::uint64_t first = 0;
  std::uint64_t published = 0;
  std::uint64_t delivered = 0;
  std::uint64_t skipped = 0;
  std::uint64_t lost = 0;
  std::vector<Missed> missed{};  ///< The most recent limits::kMissedRanges, oldest first.
};

/// One subscriber's account with one run of one publisher.
struct Account : Tally {
  enum class State : std::uint8_t {
    open,
    finished,
    failed,   ///< The source failed, and the account is complete.
    unknown,  ///< It broke off: nothing is known of frames from `first + published` on.
  };

  std::string publisher{};
  std::uint64_t source = 0;
  std::uint64_t epoch = 0;
  State state = State::open;
  Path path{};
  Description description{};  ///< That publisher's own, with its attributes.
  std::string stream_name{};
};

constexpr std::string_view to_string(Account::State state) {
  switch (state) {
    case Account::State::open: return "open";
    case Account::State::finished: return "finished";
    case Account::State::failed: return "failed";
    case Account::State::unknown: break;
  }
  return "unknown";
}

/// A worker group's account, as a publisher keeps it. A frame enters it once it is done, or given up.
struct GroupAccount : Tally {
  std::string group{};
  std::uint64_t members = 0;
  std::uint64_t redelivered = 0;
};

}  // namespace framecast
