// The daemon: a registry of streams, served over gRPC.
#include <csignal>

#include "cli/run.hpp"
#include "control/control.hpp"
#include "control/grpc/server.hpp"

namespace framecast {
namespace {

int serve(const std::string& listen, bool insecure) {
  const engine::Address address = engine::Address::resolve(listen);
  if (!address.is_loopback() && !insecure) {
    engine::fail(
        ErrorCode::invalid_argument,
        "{} is not a loopback address, and anyone who reaches it could join any stream; give --insecure "
        "to allow that",
        address.text());
  }
  // Blocked before gRPC starts its threads, so that they inherit the mask.
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGINT);
  sigaddset(&stops, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);

  const control::Server server(address);
  fmt::print("framecastd: listening on {}\n", server.address().text());
  std::ignore = std::fflush(stdout);
  int signal = 0;
  sigwait(&stops, &signal);
  return 0;
}

}  // namespace
}  // namespace framecast

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only a mistake in the options throws.
  CLI::App app("Introduces Framecast's publishers and subscribers to each other.", "framecastd");
  std::string listen = framecast::control::kDefaultAddress;
  bool insecure = false;
  app.add_option("--listen", listen, "Where to serve; port 0 takes a free one")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_flag("--insecure", insecure, "Allow an address that other hosts can reach, with no authentication");
  return framecast::cli::run(app, argc, argv, [&] { return framecast::serve(listen, insecure); });
}
