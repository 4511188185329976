#pragma once

#include "mcast/inlet.hpp"
#include "mcast/local/view.hpp"

namespace framecast::mcast::local {

struct Opening {
  std::unique_ptr<Inlet> inlet;  ///< Null if the publisher did not answer.
  bool listening = false;        ///< Whether it has a socket in this network namespace.
};

/// Greets the publisher and maps its window, which blocks. Throws if the window cannot be had.
Opening open_inlet(const InletSetup& setup, ReceiverConfig config);

}  // namespace framecast::mcast::local
