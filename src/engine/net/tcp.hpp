#pragma once

#include <sys/uio.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/basics.hpp"
#include "engine/fail.hpp"
#include "engine/net/acceptor.hpp"
#include "engine/net/address.hpp"
#include "engine/poller.hpp"

namespace framecast::engine {

/// Listens on a free port of `address`.
Acceptor listen_tcp(Address address);

/// Messages over TCP, each after a 32-bit little-endian length. Never blocks. It is in its poller, which must
/// outlive it, whenever `flush` or `receive` has work.
class TcpConnection : Immovable {
 public:
  static constexpr std::size_t kBurst = 4;

  struct Setup {
    Poller& poller;
    std::uint64_t tag;
    std::size_t largest_input;
  };

  /// Starts to connect. Messages may be sent at once.
  TcpConnection(const Setup& setup, Address from, Address to);
  TcpConnection(const Setup& setup, Fd accepted);
  ~TcpConnection() { poller_.remove(socket_.get()); }

  [[nodiscard]] Address remote() const { return remote_; }
  /// Why the connection ended. Empty while it has not.
  [[nodiscard]] const std::string& fault() const { return fault_; }
  /// Whether that is because nobody listens.
  [[nodiscard]] bool refused() const { return fault_ == error_text(ECONNREFUSED); }

  /// Adds a message of two parts, which must stay as they are until `flush`.
  void add(ConstBytes head, ConstBytes body);
  /// Writes what the socket will take, and keeps a copy of the rest.
  void flush();
  /// Adds and flushes a short message. Returns false, and does neither, while an earlier one waits.
  bool send(ConstBytes message);
  /// Bytes that the socket has not taken yet.
  [[nodiscard]] std::size_t backlog() const { return output_.size() - written_; }
  /// So that a backlog of this size allocates nothing.
  void reserve(std::size_t bytes) { output_.reserve(2 * bytes); }

  /// The next whole message, valid until the next call. Call it until there is none: that reads the socket
  /// once, for at most `kBurst` of the largest messages.
  std::optional<ConstBytes> receive();
  /// While paused, input does not make the poller ready.
  void pause(bool paused);

 private:
  using Length = std::uint32_t;
  static constexpr std::size_t kMostMessages = 256;

  void prepare();
  std::size_t write(std::span<iovec> parts);
  void update_interest();

  Poller& poller_;
  std::uint64_t tag_;
  Fd socket_;
  Address remote_;
  std::string fault_;
  std::string write_fault_;
  bool paused_ = false;
  std::uint32_t interest_ = EPOLLIN;

  std::size_t largest_input_;
  std::vector<std::byte> input_;
  std::size_t consumed_ = 0;
  std::size_t filled_ = 0;
  bool refilled_ = false;

  std::vector<Length> lengths_;
  std::vector<iovec> parts_;
  std::vector<std::byte> output_;
  std::size_t written_ = 0;
};

}  // namespace framecast::engine
