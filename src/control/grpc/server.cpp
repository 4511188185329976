#include "control/grpc/server.hpp"

#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include "control/grpc/service.hpp"
#include "engine/log.hpp"
#include "engine/net/acceptor.hpp"
#include "engine/net/socket.hpp"
#include "engine/net/unix.hpp"
#include "engine/notifier.hpp"

namespace framecast::control {
namespace {

constexpr Duration kGrace = std::chrono::seconds(2);
// Nobody can connect meanwhile.
constexpr Duration kReloadGrace = std::chrono::milliseconds(100);

// A client need show no certificate to connect, so that it may use a token, and is told what it lacks.
std::shared_ptr<grpc::ServerCredentials> credentials_for(const Tls& tls) {
  if (tls.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(tls.authority.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.authority;
  options.pem_key_cert_pairs.push_back({tls.key, tls.certificate});
  return grpc::SslServerCredentials(options);
}

}  // namespace

class Server::Host : Immovable {
 public:
  explicit Host(engine::Fd listener) : service_({}, *store_), listener_(std::move(listener)) {
    server_ = grpc::ServerBuilder().RegisterService(&service_).BuildAndStart();
    if (!server_) engine::fail(ErrorCode::system, "cannot start the embedded registry");
    keeper_ = std::jthread([this](const std::stop_token& stop) { keep(stop); });
  }

  Host(const Options& options, std::shared_ptr<Store> store, engine::Address& address)
      : store_(std::move(store)), service_(options, *store_), grace_(kGrace) {
    // gRPC would only log why it cannot listen, so find that out first.
    {
      const engine::Fd trial = engine::open_socket(SOCK_STREAM, address.family());
      engine::try_option(trial, SOL_SOCKET, SO_REUSEADDR, 1);
      engine::bind_to(trial, address);
    }
    int port = 0;
    grpc::ServerBuilder builder;
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // A client that is cut off gives up its connection unheard. gRPC would keep this end for two hours.
    constexpr int kPatienceMs = 2 * kLease / std::chrono::milliseconds(1);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPatienceMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPatienceMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    builder.AddListeningPort(address.text(), credentials_for(options.tls), &port);
    server_ = builder.RegisterService(&service_).BuildAndStart();
    if (!server_) engine::fail(ErrorCode::system, "cannot listen on {}", address.text());
    address.port = static_cast<std::uint16_t>(port);
    show_health(service_.check_store());
    keeper_ = std::jthread([this](const std::stop_token& stop) { keep(stop); });
  }

  void hurry() { grace_ = kReloadGrace; }

  // The name is free before any client finds its connection broken.
  ~Host() {
    keeper_ = {};
    listener_.reset();
    show_health(false);
    service_.stop();
    server_->Shutdown(std::chrono::system_clock::now() + grace_);
  }

 private:
  void show_health(bool serving) {
    grpc::HealthCheckServiceInterface* health = server_->GetHealthCheckService();
    if (health == nullptr || std::exchange(serving_, serving) == serving) return;
    for (const char* service : {"", v1::Control::service_full_name()})
      health->SetServingStatus(service, serving);
  }

  // Expires leases, and lets in this user's processes. Unlike a file, an abstract socket has no permissions.
  void keep(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [&] { stopping_.notify(); });
    while (!stop.stop_requested()) {
      std::array watched{pollfd{stopping_.fd(), POLLIN, 0},
                         pollfd{listener_ ? listener_->fd() : -1, POLLIN, 0}};
      engine::poll_until(watched, Clock::now() + kLease / 20);
      engine::Fd caller = listener_ ? listener_->accept() : engine::Fd();
      if (caller && engine::peer_credentials(caller).uid == geteuid()) {
        grpc::AddInsecureChannelFromFd(server_.get(), caller.release());
      }
      const bool serving = service_.check_store();
      show_health(serving);
      try {
        if (serving) store_->expire();
      } catch (const Error& error) {
        engine::log_info(error.what());
      }
    }
  }

  std::shared_ptr<Store> store_ = std::make_shared<Store>();
  Service service_;
  Duration grace_{};
  std::optional<engine::Acceptor> listener_;
  engine::Notifier stopping_;
  std::optional<bool> serving_;
  std::unique_ptr<grpc::Server> server_;
  std::jthread keeper_;
};

Server::Server(const Options& options, std::shared_ptr<Store> store)
    : address_(options.listen),
      tls_(options.tls),
      store_(std::move(store)),
      host_(std::make_unique<Host>(options, store_, address_)) {}

void Server::reload(const Options& options) try {
  if (host_) host_->hurry();
  host_.reset();
  host_ = std::make_unique<Host>(options, store_, address_);
  tls_ = options.tls;
} catch (const Error&) {
  Options fallback = options;
  fallback.tls = tls_;
  host_ = std::make_unique<Host>(fallback, store_, address_);
  throw;
}

Server::Server(engine::Fd listener) : host_(std::make_unique<Host>(std::move(listener))) {}

Server::~Server() = default;

}  // namespace framecast::control
