#include "engine/net/tcp.hpp"

#include <netinet/tcp.h>

#include <cstring>

#include "engine/net/socket.hpp"

namespace framecast::engine {

Acceptor listen_tcp(Address address) {
  Fd socket = open_socket(SOCK_STREAM);
  bind_to(socket, {address.ip, 0});
  check(listen(socket.get(), SOMAXCONN), "listen for connections");
  return Acceptor(std::move(socket));
}

TcpConnection::TcpConnection(const Setup& setup, Address from, Address to)
    : poller_(setup.poller),
      tag_(setup.tag),
      socket_(open_socket(SOCK_STREAM)),
      remote_(to),
      largest_input_(setup.largest_input) {
  bind_to(socket_, from);
  sockaddr_in target = to.native();
  if (connect(socket_.get(), as_sockaddr(target), sizeof target) != 0 && errno != EINPROGRESS) {
    fault_ = error_text();
  }
  prepare();
}

TcpConnection::TcpConnection(const Setup& setup, Fd accepted)
    : poller_(setup.poller),
      tag_(setup.tag),
      socket_(std::move(accepted)),
      largest_input_(setup.largest_input) {
  sockaddr_in remote{};
  socklen_t size = sizeof remote;
  getpeername(socket_.get(), as_sockaddr(remote), &size);
  remote_ = Address::from(remote);
  prepare();
}

void TcpConnection::prepare() {
  try_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
  input_.resize(kBurst * (sizeof(Length) + largest_input_));
  lengths_.reserve(kMostMessages);
  parts_.reserve(3 * kMostMessages);
  poller_.add(socket_.get(), tag_);
}

void TcpConnection::add(ConstBytes head, ConstBytes body) {
  if (lengths_.size() == kMostMessages) flush();
  lengths_.push_back(htole32(static_cast<Length>(head.size() + body.size())));
  for (const ConstBytes part : {ConstBytes(std::as_bytes(std::span(&lengths_.back(), 1))), head, body}) {
    if (!part.empty()) parts_.push_back({const_cast<std::byte*>(part.data()), part.size()});
  }
}

// After a failure all counts as written, and `receive` reports it after whatever the peer said last.
std::size_t TcpConnection::write(std::span<iovec> parts) {
  msghdr header{};
  header.msg_iov = parts.data();
  header.msg_iovlen = parts.size();
  const ssize_t count = sendmsg(socket_.get(), &header, MSG_NOSIGNAL);
  if (count >= 0) return static_cast<std::size_t>(count);
  if (errno == EAGAIN) return 0;
  if (errno == EFAULT) fail(ErrorCode::invalid_argument, "cannot send: the window is not host memory");
  if (write_fault_.empty()) write_fault_ = error_text();
  shutdown(socket_.get(), SHUT_RDWR);
  return SIZE_MAX;
}

void TcpConnection::flush() {
  if (backlog() > 0) {
    iovec waiting{&output_[written_], backlog()};
    written_ += std::min(backlog(), write({&waiting, 1}));
  }
  if (written_ >= backlog()) {  // So that each byte is moved at most once.
    output_.erase(output_.begin(), output_.begin() + static_cast<std::ptrdiff_t>(std::exchange(written_, 0)));
  }
  std::size_t taken = backlog() == 0 && !parts_.empty() ? write(parts_) : 0;
  for (const iovec& part : parts_) {
    const auto* start = static_cast<const std::byte*>(part.iov_base);
    const std::size_t done = std::min(taken, part.iov_len);
    output_.insert(output_.end(), start + done, start + part.iov_len);
    taken -= done;
  }
  parts_.clear();
  lengths_.clear();
  update_interest();
}

bool TcpConnection::send(ConstBytes message) {
  if (backlog() > 0) flush();
  if (backlog() > 0) return false;
  add(message, {});
  flush();
  return true;
}

void TcpConnection::pause(bool paused) {
  paused_ = paused;
  update_interest();
}

void TcpConnection::update_interest() {
  // One-shot, because a hang-up is reported whatever was asked for.
  const std::uint32_t interest = (paused_ ? EPOLLONESHOT : EPOLLIN) | (backlog() > 0 ? EPOLLOUT : 0U);
  if (std::exchange(interest_, interest) != interest) poller_.change(socket_.get(), tag_, interest);
}

std::optional<ConstBytes> TcpConnection::receive() {
  while (fault_.empty()) {
    const ConstBytes unread = ConstBytes(input_).first(filled_).subspan(consumed_);
    Length length = 0;
    if (unread.size() >= sizeof length) std::memcpy(&length, unread.data(), sizeof length);
    length = le32toh(length);
    if (length > largest_input_) {
      fault_ = "the peer sent something that is not a Framecast message";
      break;
    }
    if (unread.size() >= sizeof length + length) {
      consumed_ += sizeof length + length;
      return unread.subspan(sizeof length, length);
    }
    if (std::exchange(refilled_, false)) break;
    std::memmove(input_.data(), unread.data(), unread.size());
    consumed_ = 0;
    filled_ = unread.size();
    const ssize_t count = recv(socket_.get(), &input_[filled_], input_.size() - filled_, 0);
    if (count > 0) {
      filled_ += static_cast<std::size_t>(count);
      refilled_ = true;
    } else if (count < 0 && errno == EAGAIN) {
      break;
    } else if (!write_fault_.empty()) {
      fault_ = write_fault_;
    } else {
      fault_ = count == 0 ? "the connection closed" : error_text();
    }
  }
  return std::nullopt;
}

}  // namespace framecast::engine
