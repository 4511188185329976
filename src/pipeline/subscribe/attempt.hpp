#pragma once

// One try at one of a publisher's endpoints. Each blocks, and throws if that endpoint can never work.

#include "pipeline/subscribe/join.hpp"

namespace framecast::pipeline {

/// Throws if there is no route to it.
Locality locality_for(const JoinPlan& plan, const control::Endpoint& endpoint);

Joined join_at(const JoinPlan& plan, const control::Endpoint& endpoint, const std::stop_token& stop);

/// Asks the publisher to open the connections of its last endpoint, which is `tcp`.
Joined join_by_invitation(JoinPlan plan, const std::stop_token& stop);

}  // namespace framecast::pipeline
