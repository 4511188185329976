#pragma once

#include <memory>
#include <string>

#include "engine/basics.hpp"
#include "engine/net/address.hpp"

namespace grpc {
class Channel;
}

namespace framecast::control {

/// A way to get a gRPC channel to a registry. One thread at a time may dial.
class Dialler : Immovable {
 public:
  virtual ~Dialler() = default;

  virtual std::shared_ptr<grpc::Channel> dial() = 0;
  /// Whether a channel that has failed stays so, and another must be dialled.
  [[nodiscard]] virtual bool redials() const = 0;
  [[nodiscard]] virtual engine::Address address() const = 0;
  /// For messages: the registry, and what to do if it does not answer.
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual std::string remedy() const = 0;
};

std::unique_ptr<Dialler> dial_daemon(engine::Address daemon);
std::unique_ptr<Dialler> dial_embedded();

}  // namespace framecast::control
