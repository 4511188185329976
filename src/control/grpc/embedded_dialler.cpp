#include "control/grpc/dialler.hpp"

#include <grpcpp/create_channel_posix.h>

#include <thread>

#include "control/control.hpp"
#include "control/grpc/server.hpp"
#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "engine/log.hpp"
#include "engine/net/unix.hpp"

namespace framecast::control {
namespace {

/// Whoever binds the socket's name hosts the registry. The kernel frees the name when that process ends. A
/// stopped one keeps it, so there is a short series of names, and all use the last that is bound.
class EmbeddedDialler final : public Dialler {
 public:
  [[nodiscard]] engine::Address address() const override { return {INADDR_LOOPBACK, 0}; }
  [[nodiscard]] std::string name() const override {
    return "the embedded registry, which only this user's processes in this network namespace share";
  }
  [[nodiscard]] std::string remedy() const override {
    return fmt::format("process {} hosts it, and may be frozen, or out of descriptors", host_process_.load());
  }

  std::shared_ptr<grpc::Channel> dial() override {
    std::string name;
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      const std::optional<Host> last = last_host(0);
      const int rank = last ? last->rank + (gives_way(*last) ? 1 : 0) : 0;
      name = name_of(rank);
      if (engine::Fd listener = engine::listen_unix(name, SOCK_STREAM)) {
        servers_.push_back(std::make_unique<Server>(std::move(listener)));
        engine::log_info("this process now hosts the embedded registry");
        // Others find a stopped host out only at their next report, and a listing must have them.
        if (last && host_process_ == 0) std::this_thread::sleep_for(kReportInterval * 5 / 4);
      }
      if (engine::Fd socket = engine::connect_unix(name, SOCK_STREAM)) {
        rank_ = rank;
        return channel_over(std::move(socket));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(10));  // Its host is starting, or has just gone.
    }
    engine::fail(ErrorCode::unreachable, "the socket @{} is taken, and nobody answers there; {}", name,
                 kWayOut);
  }

  [[nodiscard]] bool outdated() const override try {
    return gives_way({rank_, host_process_}) || last_host(rank_ + 1);
  } catch (const Error&) {
    return false;  // With no descriptor to spare, the present connection is the best there is.
  }

 private:
  static constexpr int kAttempts = 200;
  static constexpr int kNames = 8;
  static constexpr const char* kWayOut = "start framecastd, and set FRAMECAST_CONTROL to its HOST:PORT";

  struct Host {
    int rank;
    pid_t process;
  };

  static std::string name_of(int rank) {
    return fmt::format("framecast/registry/{}{}", geteuid(), rank > 0 ? fmt::format("/{}", rank) : "");
  }

  static bool gives_way(const Host& host) {
    return host.rank + 1 < kNames && engine::is_stopped(host.process);
  }

  static std::optional<Host> last_host(int least_rank) {
    for (int rank = kNames - 1; rank >= least_rank; --rank) {
      const engine::Fd socket = engine::connect_unix(name_of(rank), SOCK_STREAM);
      if (!socket) continue;
      if (const ucred host = engine::peer_credentials(socket); host.uid == geteuid())
        return Host{rank, host.pid};
    }
    return std::nullopt;
  }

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

  std::vector<std::unique_ptr<Server>> servers_;
  std::atomic<int> rank_ = 0;
  std::atomic<pid_t> host_process_ = 0;
};

}  // namespace

std::unique_ptr<Dialler> dial_embedded() {
  return std::make_unique<EmbeddedDialler>();
}

}  // namespace framecast::control
