#pragma once

#include <memory>

#include "control/control.hpp"
#include "control/credentials.hpp"

namespace framecast::control {

/// Connects to the first that answers of some daemons, given as HOST:PORT with commas between, and later
/// moves on from one that fails. Throws `unreachable` if none has answered within `timeout`, or `denied`.
std::shared_ptr<Control> connect(const std::string& daemons, Duration timeout,
                                 const Credentials& credentials = {});

/// Connects to the registry that one of this user's processes hosts, or hosts it. When its host goes, the
/// next call takes over.
std::shared_ptr<Control> connect_embedded(Duration timeout);

/// Sends gRPC's own log, for the whole process, to Framecast's at the level of information.
void adopt_grpc_log();

}  // namespace framecast::control
