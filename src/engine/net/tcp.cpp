#include "engine/net/tcp.hpp"

#include <netinet/tcp.h>

#include <array>
#include <cstring>

#include "engine/net/socket.hpp"

namespace framecast::engine {
namespace {

using Length = std::uint32_t;

}  // namespace

TcpConnection TcpConnection::connect(Address from, Address to, std::size_t largest_message) {
  TcpConnection connection(open_socket(SOCK_STREAM), to, largest_message);
  bind_to(connection.socket_, from);
  sockaddr_in target = to.native();
  if (::connect(connection.fd(), as_sockaddr(target), sizeof target) != 0 && errno != EINPROGRESS) {
    connection.fault_ = error_text();
  }
  return connection;
}

TcpConnection::TcpConnection(Fd socket, Address remote, std::size_t largest_message)
    : socket_(std::move(socket)), remote_(remote), input_(sizeof(Length) + largest_message) {
  try_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
}

void TcpConnection::finish_connect() {
  if (const int error = get_option(socket_, SOL_SOCKET, SO_ERROR); error != 0) fault_ = error_text(error);
}

void TcpConnection::send(ConstBytes message) {
  Length length = htole32(static_cast<Length>(message.size()));
  std::array parts{iovec{&length, sizeof length},
                   iovec{const_cast<std::byte*>(message.data()), message.size()}};
  msghdr header{};
  header.msg_iov = parts.data();
  header.msg_iovlen = parts.size();
  if (sendmsg(fd(), &header, MSG_NOSIGNAL) != static_cast<ssize_t>(sizeof length + message.size())) {
    // `receive` reports the end, after whatever the peer said last.
    shutdown(fd(), SHUT_RDWR);
  }
}

std::optional<ConstBytes> TcpConnection::receive() {
  while (fault_.empty()) {
    Length length = 0;
    if (filled_ >= sizeof length) std::memcpy(&length, input_.data(), sizeof length);
    const std::size_t wanted = sizeof length + le32toh(length);
    if (filled_ == wanted) return ConstBytes(input_).first(std::exchange(filled_, 0)).subspan(sizeof length);
    if (wanted > input_.size()) {
      fault_ = "the peer sent something that is not a Framecast message";
      break;
    }
    const ssize_t count = recv(fd(), &input_[filled_], wanted - filled_, 0);
    if (count > 0) {
      filled_ += static_cast<std::size_t>(count);
    } else if (count < 0 && errno == EAGAIN) {
      break;
    } else {
      fault_ = count == 0 ? "the connection closed" : error_text();
    }
  }
  return std::nullopt;
}

TcpListener::TcpListener(Address address)
    : socket_(open_socket(SOCK_STREAM)), spare_(open_socket(SOCK_STREAM)) {
  bind_to(socket_, address);
  check(listen(fd(), SOMAXCONN), "listen for subscribers");
}

Address TcpListener::address() const {
  return local_address(socket_);
}

std::optional<TcpConnection> TcpListener::accept(std::size_t largest_message) {
  sockaddr_in remote{};
  socklen_t size = sizeof remote;
  Fd accepted(accept4(fd(), as_sockaddr(remote), &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (accepted) return TcpConnection(std::move(accepted), Address::from(remote), largest_message);
  if (errno == EMFILE) {  // Left in the queue, the caller would keep the listener readable for ever.
    spare_ = Fd();
    spare_ = Fd(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC));
    shutdown(spare_.get(), SHUT_RDWR);
  }
  return std::nullopt;
}

}  // namespace framecast::engine
