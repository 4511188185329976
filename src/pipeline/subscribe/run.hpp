#pragma once

#include <deque>
#include <functional>

#include "engine/basics.hpp"
#include "framecast/core/account.hpp"
#include "mcast/delivery/unreleased.hpp"
#include "pipeline/subscribe/cut.hpp"

namespace framecast::pipeline {

/// One run of one publisher: what a subscriber's successive connections from it share.
struct Run {
  Run(Description given, std::size_t slots, bool same_process)
      : description(std::move(given)), in_this_process(same_process), unreleased(slots) {}

  /// As the user sees its frames.
  [[nodiscard]] const Description& shown() const { return cut ? cut->kept : description; }

  const Description description;
  std::optional<Cut> cut;  ///< For a slice. It is set before the first connection.
  const bool in_this_process;
  // Under the inbox's lock.
  std::function<void()> on_news;    ///< See `Lender::listen`.
  mcast::Unreleased unreleased;     ///< Used if the subscriber is required.
  Time doubts_lapse_at = kNever;    ///< See `Connection::lapse_doubts`.
  std::uint64_t repeats_below = 0;  ///< Frames before this sequence number may have gone to a predecessor.
  std::deque<Missed>
      voided;  ///< Frames that were delivered early, and that the account has yet to take back.
};

}  // namespace framecast::pipeline
