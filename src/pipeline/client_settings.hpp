#pragma once

// A client's options, with the environment's in place of those that are not given. Each throws for a bad one.

#include "control/credentials.hpp"
#include "framecast/client.hpp"
#include "pipeline/locality.hpp"

namespace framecast::pipeline {

/// Empty for the embedded registry.
std::string daemons_of(const ClientOptions& options);
control::Credentials credentials_of(const ClientOptions& options);
Routing routing_of(const ClientOptions& options);

/// Whether connecting may succeed later, with nothing changed by the user.
inline bool may_pass(const Error& error) {
  return error.code() == ErrorCode::unreachable || error.code() == ErrorCode::unavailable;
}

}  // namespace framecast::pipeline
