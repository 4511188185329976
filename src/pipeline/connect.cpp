// Apart from the rest of Client, so that only programs that talk to a daemon link gRPC.
#include "control/grpc/client.hpp"
#include "engine/host.hpp"
#include "pipeline/runtime.hpp"

namespace framecast {

Client Client::connect(const ClientOptions& options) {
  const auto setting = [](const std::string& given, const char* variable, const char* fallback) {
    return given.empty() ? engine::environment(variable, fallback) : given;
  };
  pipeline::check_positive("the client's timeout", options.timeout);
  std::optional<engine::Interface> interface;
  if (const std::string name = setting(options.interface, "FRAMECAST_INTERFACE", ""); !name.empty()) {
    interface = engine::interface_named(name);
  }
  const auto daemon =
      engine::Address::resolve(setting(options.control, "FRAMECAST_CONTROL", control::kDefaultAddress));
  return pipeline::Runtime::make_client(control::connect(daemon, options.timeout), std::move(interface));
}

}  // namespace framecast
