// Apart from the rest of Client, so that only programs that talk to a registry link gRPC.
#include "control/client.hpp"
#include "pipeline/client_settings.hpp"
#include "pipeline/runtime.hpp"

namespace framecast {

Client Client::connect(const ClientOptions& options) {
  engine::refuse_if_inherited();
  const engine::ForkWatch fork_watch;  // Sockets are opened before there is a client.
  pipeline::check_positive("the client's timeout", options.timeout);
  pipeline::Routing routing = pipeline::routing_of(options);
  const std::string daemons = pipeline::daemons_of(options);
  return pipeline::Runtime::make_client(
      daemons.empty() ? control::connect_embedded(options.timeout)
                      : control::connect(daemons, options.timeout, pipeline::credentials_of(options)),
      std::move(routing));
}

}  // namespace framecast
