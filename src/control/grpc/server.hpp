#pragma once

#include <memory>

#include "engine/basics.hpp"
#include "engine/fd.hpp"
#include "engine/net/address.hpp"

namespace framecast::control {

/// A registry, served over gRPC on threads of its own until it is destroyed.
class Server : Immovable {
 public:
  /// Port 0 takes a free one. Throws if it cannot listen.
  explicit Server(engine::Address listen);
  /// Serves this user's processes on a listening Unix socket.
  explicit Server(engine::Fd listener);
  ~Server();

  [[nodiscard]] engine::Address address() const { return address_; }

 private:
  class Service;

  engine::Address address_;
  std::unique_ptr<Service> service_;
};

}  // namespace framecast::control
