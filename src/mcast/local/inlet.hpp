#pragma once

#include "mcast/inlet.hpp"
#include "mcast/local/view.hpp"

namespace framecast::mcast::local {

/// Greets the publisher and maps its window, which blocks. Gives null if no such publisher listens in this
/// network namespace, and throws if the window cannot be had.
std::unique_ptr<Inlet> open_inlet(const InletSetup& setup, ReceiverConfig config);

}  // namespace framecast::mcast::local
