#pragma once

// gRPC cannot run in a child that was forked while its parent used it. Such a child starts the program
// `framecast-proxy`, which lies beside the library, and that makes each call of the control plane for it.
// Frames never pass through the proxy.

#include <memory>

#include "control/control.hpp"
#include "control/credentials.hpp"

namespace framecast::control {

/// As `connect`. The proxy ends when the result is destroyed, or this process ends.
std::shared_ptr<Control> connect_by_proxy(const std::string& daemons, Duration timeout,
                                          const Credentials& credentials);

/// All that the proxy does.
[[noreturn]] void serve_as_proxy();

}  // namespace framecast::control
