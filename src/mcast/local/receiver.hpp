#pragma once

#include "mcast/local/view.hpp"
#include "mcast/transport_receiver.hpp"

namespace framecast::mcast::local {

struct Opening {
  std::unique_ptr<TransportReceiver> receiver;  ///< Null if the publisher did not answer.
  bool listening = false;                       ///< Whether it has a socket in this network namespace.
};

/// Greets the publisher and maps its window, which blocks. Throws if the window cannot be had.
Opening open_receiver(const ReceiverSetup& setup, ReceiverConfig config);

}  // namespace framecast::mcast::local
