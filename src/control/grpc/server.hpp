#pragma once

#include <memory>

#include "control/access.hpp"
#include "control/credentials.hpp"
#include "control/store.hpp"
#include "engine/fd.hpp"

namespace framecast::control {

/// A registry, served over gRPC on threads of its own until it is destroyed.
class Server : Immovable {
 public:
  struct Options {
    engine::Address listen{};  ///< Port 0 takes a free one.
    Tls tls{};                 ///< With no certificate, calls are in the clear.
    std::vector<Principal> clients{};
    bool closed = false;                       ///< As in `Access`.
    std::vector<std::string> clear_streams{};  ///< With TLS, all others are sealed.
    /// Told each call's name, and the name of its gRPC status. Any thread may call it.
    std::function<void(const char* call, const char* status)> on_call{};
  };

  /// Throws if it cannot listen. Destruction gives the calls under way a moment to finish.
  explicit Server(const Options& options, std::shared_ptr<Store> store = std::make_shared<Store>());
  /// Serves this user's processes on a listening Unix socket.
  explicit Server(engine::Fd listener);
  ~Server();

  [[nodiscard]] engine::Address address() const { return address_; }
  /// Goes on at the same address, with the same registry. Every client has to connect and show its
  /// credentials again, and members that have lost their right are expelled. If it throws, it has the old
  /// certificates or cannot listen: call it again.
  void reload(const Options& options);

 private:
  class Host;

  engine::Address address_;
  Tls tls_;  // The last that have worked.
  std::shared_ptr<Store> store_;
  std::unique_ptr<Host> host_;
};

/// From now on, every server in this process also answers gRPC's health checks and reflection.
void enable_introspection();

}  // namespace framecast::control
