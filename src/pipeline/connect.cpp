// Apart from the rest of Client, so that only programs that talk to a registry link gRPC.
#include "control/grpc/client.hpp"
#include "engine/host.hpp"
#include "pipeline/runtime.hpp"

namespace framecast {

Client Client::connect(const ClientOptions& options) {
  engine::refuse_if_inherited();
  const engine::ForkWatch fork_watch;  // Sockets are opened before there is a client.
  const auto setting = [](const std::string& given, const char* variable) {
    return given.empty() ? engine::environment(variable, "") : given;
  };
  pipeline::check_positive("the client's timeout", options.timeout);
  std::optional<engine::Interface> interface;
  if (const std::string name = setting(options.interface, "FRAMECAST_INTERFACE"); !name.empty()) {
    interface = engine::interface_named(name);
  }
  const std::string daemon = setting(options.control, "FRAMECAST_CONTROL");
  return pipeline::Runtime::make_client(
      daemon.empty() || daemon == control::kEmbedded
          ? control::connect_embedded(options.timeout)
          : control::connect(engine::Address::resolve(daemon), options.timeout),
      std::move(interface));
}

}  // namespace framecast
