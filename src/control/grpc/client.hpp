#pragma once

#include <memory>

#include "control/control.hpp"

namespace framecast::control {

/// Connects to a daemon. Throws `unreachable` if it has not answered within `timeout`.
std::shared_ptr<Control> connect(engine::Address daemon, Duration timeout);

/// Connects to the registry that one of this user's processes hosts, or hosts it. When its host goes, the
/// next call takes over.
std::shared_ptr<Control> connect_embedded(Duration timeout);

}  // namespace framecast::control
