#include "engine/net/tcp.hpp"

#include <linux/tcp.h>
#include <sys/epoll.h>

#include <optional>

#include "engine/net/acceptor.hpp"
#include "engine/net/named_card.hpp"
#include "engine/net/socket.hpp"
#include "engine/notifier.hpp"

namespace framecast::engine {
namespace {

Fd open_tcp_socket(const Interface& interface) {
  Fd socket = open_socket(SOCK_STREAM, interface.address.family());
  mark(socket, interface);
  if (interface.address.is_any() && interface.address.is_ipv6()) {  // It serves IPv4 too.
    try_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    mark(socket, {.marking = interface.marking});
  }
  return socket;
}

Fd open_listener(const Interface& interface) {
  return on_free_port(
      interface, [&] { return open_tcp_socket(interface); },
      [](const Fd& socket, Address address) {
        if (address.port != 0) try_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);  // For a quick restart.
        return try_bind(socket, address) && listen(socket.get(), SOMAXCONN) == 0;
      });
}

class TcpStream final : public ByteStream {
 public:
  explicit TcpStream(Fd socket, std::optional<Address> callee = {}) : socket_(std::move(socket)) {
    try_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
    NativeAddress caller;
    if (!callee) getpeername(fd(), caller.get(), &caller.size);
    if (callee && !try_connect(socket_, *callee)) end(errno);
    remote_ = callee.value_or(Address::from(caller.get()));
  }

  [[nodiscard]] int fd() const override { return socket_.get(); }
  [[nodiscard]] std::uint32_t room_event() const override { return EPOLLOUT; }
  [[nodiscard]] Address remote() const override { return remote_; }
  [[nodiscard]] const Ending& ending() const override { return ending_; }

  void keep_to(const Interface& card) override { engine::keep_to(card, socket_, remote_); }
  void limit_unsent(std::size_t bytes) override {
    try_option(socket_, IPPROTO_TCP, TCP_NOTSENT_LOWAT, static_cast<int>(bytes));
  }

  // TCP_USER_TIMEOUT would also end the connection to a stopped process, once that had no room left.
  [[nodiscard]] std::optional<Duration> unanswered() const override {
    const tcp_info info = state();
    const bool retrying = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
    return std::chrono::milliseconds(retrying ? info.tcpi_last_ack_recv : 0);
  }

  [[nodiscard]] Duration clear_round_trip() const override {
    const tcp_info info = state();
    const bool known = info.tcpi_min_rtt != UINT32_MAX;
    return std::chrono::microseconds(known && info.tcpi_notsent_bytes == 0 ? info.tcpi_min_rtt : 0);
  }

  // `read` reports a failure, after whatever the peer said last.
  std::size_t write(std::span<iovec> parts) override {
    msghdr header{};
    header.msg_iov = parts.data();
    header.msg_iovlen = parts.size();
    const ssize_t count = sendmsg(fd(), &header, MSG_NOSIGNAL);
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno == EAGAIN) return 0;
    if (write_error_ == 0) write_error_ = errno;
    shutdown(fd(), SHUT_RDWR);
    return SIZE_MAX;
  }

  std::size_t read(Bytes into) override {
    const ssize_t count = recv(fd(), into.data(), into.size(), 0);
    if (count > 0) return static_cast<std::size_t>(count);
    const int error = count == 0 ? 0 : errno;
    if (error != EAGAIN) end(write_error_ != 0 ? write_error_ : error);
    return 0;
  }

 private:
  [[nodiscard]] tcp_info state() const {
    tcp_info info{};
    socklen_t size = sizeof info;
    getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
  }

  void end(int error) {
    ending_ = {error == 0 ? "the connection closed" : error_text(error), error == ECONNREFUSED,
               error == ETIMEDOUT || error == EHOSTUNREACH};
  }

  Fd socket_;
  Address remote_;
  Ending ending_;
  int write_error_ = 0;
};

class TcpListener final : public StreamListener {
 public:
  explicit TcpListener(const Interface& interface)
      : interface_(interface), acceptor_(open_listener(interface)) {}

  [[nodiscard]] int fd() const override { return acceptor_.fd(); }
  [[nodiscard]] Address address() const override { return local_address(acceptor_.socket()); }

  std::unique_ptr<ByteStream> accept() override {
    Fd socket = acceptor_.accept();
    if (!socket) return nullptr;
    std::unique_ptr<ByteStream> stream = adopt_tcp(std::move(socket));
    attract(interface_, stream->remote());
    return stream;
  }

 private:
  Interface interface_;
  Acceptor acceptor_;
};

}  // namespace

std::unique_ptr<StreamListener> listen_tcp(const Interface& interface) {
  return std::make_unique<TcpListener>(interface);
}

std::unique_ptr<StreamListener> listen_tcp_everywhere(Interface interface) {
  const bool has_ipv6 = static_cast<bool>(Fd(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)));
  interface.address = has_ipv6 ? Address(Address::Ip{}, 0) : Address();
  return listen_tcp(interface);
}

std::unique_ptr<ByteStream> connect_tcp(const Interface& interface, Address to) {
  attract(interface, to);
  Fd socket = open_tcp_socket(interface);
  bind_to(socket, interface.address);
  return std::make_unique<TcpStream>(std::move(socket), to);
}

std::optional<bool> await_connection(int socket, Time deadline) {
  pollfd watched{socket, POLLOUT, 0};
  poll_until({&watched, 1}, deadline);
  return watched.revents != 0 ? std::optional(watched.revents == POLLOUT) : std::nullopt;
}

std::unique_ptr<ByteStream> adopt_tcp(Fd socket) {
  return std::make_unique<TcpStream>(std::move(socket));
}

}  // namespace framecast::engine
