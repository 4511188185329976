// Apart from the rest of Client, so that only programs that talk to a registry link gRPC.
#include "control/client.hpp"
#include "control/proxy.hpp"
#include "engine/host.hpp"
#include "pipeline/client_settings.hpp"
#include "pipeline/runtime.hpp"

namespace framecast {
namespace {

std::shared_ptr<control::Control> reach(const std::string& daemons, const ClientOptions& options) {
  const control::Credentials credentials =
      daemons.empty() ? control::Credentials() : pipeline::credentials_of(options);
  return engine::generation > 0 ? control::connect_by_proxy(daemons, options.timeout, credentials)
                                : control::connect(daemons, options.timeout, credentials);
}

}  // namespace

Client Client::connect(const ClientOptions& options) {
  engine::fill_standard_streams();
  const engine::ForkWatch fork_watch;  // Sockets are opened before there is a client.
  pipeline::check_positive("the client's timeout", options.timeout);
  const std::string daemons = pipeline::daemons_of(options);
  // A link, or the name service, may still be coming up.
  constexpr Duration kPause = std::chrono::milliseconds(100);
  for (const Time limit = deadline_after(Clock::now(), options.timeout);;
       std::this_thread::sleep_for(kPause)) {
    try {
      pipeline::Routing routing = pipeline::routing_of(options);
      return pipeline::Runtime::make_client(reach(daemons, options), std::move(routing));
    } catch (const Error& error) {
      if (!pipeline::may_pass(error) || Clock::now() + kPause >= limit) throw;
    }
  }
}

}  // namespace framecast
