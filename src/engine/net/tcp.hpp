#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/basics.hpp"
#include "engine/fd.hpp"
#include "engine/net/address.hpp"

namespace framecast::engine {

/// Short messages over TCP, each after a 32-bit little-endian length. Never blocks.
class TcpConnection {
 public:
  /// Starts to connect. The descriptor becomes writable when that ends; then call `finish_connect`.
  static TcpConnection connect(Address from, Address to, std::size_t largest_message);

  TcpConnection(Fd socket, Address remote, std::size_t largest_message);

  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] Address remote() const { return remote_; }
  /// Why the connection ended. Empty while it has not.
  [[nodiscard]] const std::string& fault() const { return fault_; }

  void finish_connect();
  /// Meant for a few messages: a peer that lets the socket's buffer fill ends the connection.
  void send(ConstBytes message);
  /// The next whole message, valid until the next call.
  std::optional<ConstBytes> receive();

 private:
  Fd socket_;
  Address remote_;
  std::vector<std::byte> input_;
  std::size_t filled_ = 0;
  std::string fault_;
};

class TcpListener {
 public:
  explicit TcpListener(Address address);

  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] Address address() const;
  std::optional<TcpConnection> accept(std::size_t largest_message);

 private:
  Fd socket_;
  Fd spare_;  // Given up to turn a caller away when the process has no descriptor left.
};

}  // namespace framecast::engine
