#pragma once

#include <memory>

#include "control/control.hpp"

namespace framecast::control {

/// The embedded registry goes with its host, so a new one may know nothing of a subscriber, and a subscriber
/// that was stopped may find none that knows what it missed. This gives each subscriber a Unix socket that is
/// named after its stream. A new publisher counts those sockets, and leaves word of itself at each.
std::shared_ptr<Control> with_letterboxes(std::unique_ptr<Control> registry);

}  // namespace framecast::control
