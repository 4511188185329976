#pragma once

#include <memory>
#include <string>
#include <vector>

#include "control/credentials.hpp"
#include "engine/basics.hpp"
#include "engine/net/address.hpp"

namespace grpc {
class Channel;
class Status;
}  // namespace grpc

namespace framecast::control {

/// A way to get a gRPC channel to a registry. One thread at a time may dial.
class Dialler : Immovable {
 public:
  using Channel = std::shared_ptr<grpc::Channel>;

  virtual ~Dialler() = default;

  /// The first to try, or the next after one has failed. That may be the same again.
  virtual Channel dial() = 0;
  /// Reads its certificates again, as `dial` does too. If they have changed it returns true, and every
  /// channel that it gives from then on is new.
  virtual bool renew() { return false; }
  /// One for each server that was named and found, and so none for the embedded registry.
  [[nodiscard]] virtual std::vector<Channel> servers() const { return {}; }
  /// How many times to dial before every address of every server has been tried.
  [[nodiscard]] virtual std::size_t ways() const { return 0; }
  /// Whether to dial again although no call has failed. Any thread may ask.
  [[nodiscard]] virtual bool outdated() const { return false; }
  [[nodiscard]] virtual engine::Address address() const = 0;
  /// For messages: the registry, and what to do if it does not answer.
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual std::string remedy() const = 0;
};

/// Takes each address of each HOST:PORT in turn. Throws if one is malformed or none can be found, and, unless
/// `in_the_clear` is allowed, if one would be reached across a network without TLS.
std::unique_ptr<Dialler> dial_servers(const std::vector<std::string>& servers, const Tls& tls,
                                      bool in_the_clear);
std::unique_ptr<Dialler> dial_embedded();

/// Why a call failed, in few words.
std::string describe(const grpc::Status& status);

}  // namespace framecast::control
