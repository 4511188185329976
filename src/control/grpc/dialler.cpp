#include "control/grpc/dialler.hpp"

#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/status.h>

#include <thread>

#include "control/control.hpp"
#include "control/grpc/server.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/net/unix.hpp"

namespace framecast::control {
namespace {

grpc::ChannelArguments common_arguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  return arguments;
}

std::shared_ptr<grpc::Channel> channel_to(engine::Address address, const std::string& host, const Tls& tls) {
  grpc::ChannelArguments arguments = common_arguments();
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  // After a partition, TCP's own retries are far apart. The first of these limits a try to connect, and the
  // others make gRPC end a connection whose data has gone unacknowledged for a lease.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 3000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 600'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, static_cast<int>(kLease / std::chrono::milliseconds(1)));
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (!tls.authority.empty()) arguments.SetSslTargetNameOverride(host);  // The name that the user gave.
  return grpc::CreateCustomChannel("ipv4:" + address.text(),
                                   tls.authority.empty()
                                       ? grpc::InsecureChannelCredentials()
                                       : grpc::SslCredentials({tls.authority, tls.key, tls.certificate}),
                                   arguments);
}

class ServerDialler final : public Dialler {
 public:
  ServerDialler(const std::vector<std::string>& servers, const Tls& tls, bool in_the_clear)
      : secure_(!tls.authority.empty()) {
    for (const std::string& server : servers) {
      try {
        addresses_.push_back(engine::Address::resolve(server));
      } catch (const Error& error) {
        const bool last_hope = addresses_.empty() && &server == &servers.back();
        if (error.code() != ErrorCode::unreachable || last_hope) throw;
        engine::log_warning(error.what());
        continue;
      }
      if (!secure_ && !in_the_clear && !addresses_.back().is_loopback()) {
        engine::fail(ErrorCode::denied, "secrets would cross the network to {} without TLS",
                     addresses_.back().text());
      }
      channels_.push_back(channel_to(addresses_.back(), server.substr(0, server.rfind(':')), tls));
    }
    if (channels_.empty()) engine::fail(ErrorCode::invalid_argument, "a list of addresses needs a HOST:PORT");
    current_ = channels_.size() - 1;
  }

  Channel dial() override { return channels_[current_ = (current_ + 1) % channels_.size()]; }
  [[nodiscard]] std::vector<Channel> servers() const override { return channels_; }
  [[nodiscard]] engine::Address address() const override { return addresses_[current_]; }

  [[nodiscard]] std::string name() const override {
    std::string name = "the daemon at ";
    for (const engine::Address& address : addresses_) {
      name += (&address == addresses_.data() ? "" : " or ") + address.text();
    }
    return name;
  }

  [[nodiscard]] std::string remedy() const override {
    return std::string("start framecastd there, or set FRAMECAST_CONTROL to its HOST:PORT; ") +
           (secure_
                ? "for TLS, its certificate must name that host and come from FRAMECAST_TLS_CA, and yours "
                  "from its tls.client_ca"
                : "if it uses TLS, set FRAMECAST_TLS_CA");
  }

 private:
  bool secure_;
  std::vector<engine::Address> addresses_;
  std::vector<Channel> channels_;
  std::atomic<std::size_t> current_;
};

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
    return grpc::CreateCustomInsecureChannelFromFd("embedded", socket.release(), common_arguments());
  }

  std::unique_ptr<Server> server_;
  std::atomic<pid_t> host_process_ = 0;
};

}  // namespace

std::unique_ptr<Dialler> dial_servers(const std::vector<std::string>& servers, const Tls& tls,
                                      bool in_the_clear) {
  return std::make_unique<ServerDialler>(servers, tls, in_the_clear);
}

std::string describe(const grpc::Status& status) {
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) return "no answer";
  // Such as "failed to connect to all addresses; last error: UNKNOWN: ipv4:...: Connection refused".
  const std::string& message = status.error_message();
  const std::size_t colon = message.rfind(": ");
  const bool nested = message.starts_with("failed to connect") && colon != std::string::npos;
  return engine::quote(nested ? message.substr(colon + 2) : message);
}

std::unique_ptr<Dialler> dial_embedded() {
  return std::make_unique<EmbeddedDialler>();
}

}  // namespace framecast::control
