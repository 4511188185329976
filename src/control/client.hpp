#pragma once

#include <memory>

#include "control/control.hpp"
#include "control/credentials.hpp"

namespace framecast::control {

/// Connects to the first that answers of some daemons, given as HOST:PORT with commas between, and later
/// moves on from one that fails. Throws `unreachable` if none has answered within `timeout`, or `denied`.
/// With none given, connects to the embedded registry, which one of this user's processes hosts, or hosts it.
/// When its host goes, the next call takes over.
std::shared_ptr<Control> connect(const std::string& daemons, Duration timeout,
                                 const Credentials& credentials = {});

/// For a program of Framecast's own, as it affects the whole process. Sends gRPC's log to Framecast's, at the
/// level of information, and turns off the search for deadlocks that Debian's Abseil makes at every lock.
void adopt_grpc();

}  // namespace framecast::control
