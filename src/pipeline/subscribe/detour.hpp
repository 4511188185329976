#pragma once

// The ways to a publisher whose first address is out of reach: its other addresses, and its own call.

#include "pipeline/subscribe/join.hpp"

namespace framecast::pipeline {

bool may_detour(const JoinPlan& plan);

/// Blocks for a few seconds. With no connection, `silence` goes on from a sentence about the first address.
Joined join_by_detour(const JoinPlan& plan, const std::stop_token& stop);

/// For a subscriber that had joined at another address.
Joined rejoin_via(const JoinPlan& plan, engine::Address via, const std::stop_token& stop);

}  // namespace framecast::pipeline
