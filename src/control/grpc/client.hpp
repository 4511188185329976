#pragma once

#include <memory>

#include "control/control.hpp"

namespace framecast::control {

/// Connects to a daemon. Throws `unreachable` if it has not answered within `timeout`.
std::shared_ptr<Control> connect(engine::Address daemon, Duration timeout);

}  // namespace framecast::control
