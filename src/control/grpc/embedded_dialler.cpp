#include "control/grpc/dialler.hpp"

#include <grpcpp/create_channel_posix.h>

#include <thread>

#include "control/control.hpp"
#include "control/grpc/server.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/net/unix.hpp"

namespace framecast::control {
namespace {

/// Whoever binds the socket's name hosts the registry. The kernel frees the name when that process ends.
class EmbeddedDialler final : public Dialler {
 public:
  [[nodiscard]] engine::Address address() const override { return {INADDR_LOOPBACK, 0}; }
  [[nodiscard]] std::string name() const override {
    return "the embedded registry, which only this user's processes in this network namespace share";
  }
  [[nodiscard]] std::string remedy() const override {
    return fmt::format("process {} hosts it, and may be stopped", host_process_.load());
  }

  std::shared_ptr<grpc::Channel> dial() override {
    const std::string socket_name = fmt::format("framecast/registry/{}", geteuid());
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      if (engine::Fd listener = engine::listen_unix(socket_name, SOCK_STREAM)) {
        server_ = std::make_unique<Server>(std::move(listener));
        engine::log_info("this process now hosts the embedded registry");
      }
      if (engine::Fd socket = engine::connect_unix(socket_name, SOCK_STREAM))
        return channel_over(std::move(socket));
      std::this_thread::sleep_for(std::chrono::milliseconds(10));  // Its host is starting, or has just gone.
    }
    engine::fail(ErrorCode::unreachable, "the socket @{} is taken, and nobody answers there; {}", socket_name,
                 kWayOut);
  }

 private:
  static constexpr int kAttempts = 200;
  static constexpr const char* kWayOut = "start framecastd, and set FRAMECAST_CONTROL to its HOST:PORT";

  std::shared_ptr<grpc::Channel> channel_over(engine::Fd socket) {
    const ucred host = engine::peer_credentials(socket);
    if (host.uid != geteuid()) {
      engine::fail(ErrorCode::unreachable, "user {} has taken this user's embedded registry; {}", host.uid,
                   kWayOut);
    }
    host_process_ = host.pid;
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    return grpc::CreateCustomInsecureChannelFromFd("embedded", socket.release(), arguments);
  }

  std::unique_ptr<Server> server_;
  std::atomic<pid_t> host_process_ = 0;
};

}  // namespace

std::unique_ptr<Dialler> dial_embedded() {
  return std::make_unique<EmbeddedDialler>();
}

}  // namespace framecast::control
