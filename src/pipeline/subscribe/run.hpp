#pragma once

#include "framecast/core/description.hpp"
#include "mcast/delivery/unreleased.hpp"

namespace framecast::pipeline {

/// One run of one publisher: what a subscriber's successive feeds from it share.
struct Run {
  Run(Description given, std::size_t slots) : description(std::move(given)), unreleased(slots) {}

  const Description description;
  // Under the inbox's lock.
  mcast::Unreleased unreleased;     ///< Used if the subscriber is required.
  std::uint64_t repeats_below = 0;  ///< Frames before this sequence number may have gone to a predecessor.
};

}  // namespace framecast::pipeline
