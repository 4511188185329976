#include "engine/net/unix.hpp"

#include <sys/un.h>

#include <array>
#include <cstring>

#include "engine/fail.hpp"
#include "engine/fork.hpp"

namespace framecast::engine {
namespace {

struct alignas(cmsghdr) Ancillary {
  std::array<std::byte, CMSG_SPACE(UnixConnection::kMaxFiles * sizeof(int))> bytes;
};

Fd open_unix(int type) {
  Fd opened(check(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "open a Unix socket"));
  close_in_children(opened.get());
  return opened;
}

// Binds or connects a socket. Returns false if that fails with one of `expected`.
bool use_name(const Fd& opened, const std::string& name, int (*call)(int, const sockaddr*, socklen_t),
              std::initializer_list<int> expected) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const std::size_t length = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const int result = call(opened.get(), reinterpret_cast<sockaddr*>(&address),
                          static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length));
  if (result != 0 && std::ranges::count(expected, errno) > 0) return false;
  check(result, "use a Unix socket");
  return true;
}

bool try_to_connect(const Fd& opened, const std::string& name) {
  return use_name(opened, name, connect, {ECONNREFUSED, EAGAIN});
}

}  // namespace

Fd listen_unix(const std::string& name, int type) {
  Fd listener = open_unix(type);
  if (!use_name(listener, name, bind, {EADDRINUSE})) return {};
  check(listen(listener.get(), SOMAXCONN), "listen on a Unix socket");
  return listener;
}

Fd connect_unix(const std::string& name, int type) {
  Fd opened = open_unix(type);
  return try_to_connect(opened, name) ? std::move(opened) : Fd();
}

void connect_each_unix(std::span<const std::string> names, int type,
                       const std::function<void(std::size_t, Fd)>& visit) {
  Fd opened;
  for (std::size_t place = 0; place < names.size(); ++place) {
    if (!opened) opened = open_unix(type);
    if (try_to_connect(opened, names[place])) visit(place, std::exchange(opened, Fd()));
  }
}

Fd accept_unix(const Fd& listener) {
  return Fd(close_in_children(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)));
}

ucred peer_credentials(const Fd& socket) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  check(getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size), "identify a socket's peer");
  return credentials;
}

bool UnixConnection::send(ConstBytes message, std::span<const int> files) {
  iovec part{const_cast<std::byte*>(message.data()), message.size()};
  Ancillary ancillary{};
  msghdr header{};
  header.msg_iov = &part;
  header.msg_iovlen = 1;
  if (!files.empty()) {
    header.msg_control = &ancillary;
    header.msg_controllen = CMSG_SPACE(files.size_bytes());
    auto* note = reinterpret_cast<cmsghdr*>(&ancillary);
    note->cmsg_level = SOL_SOCKET;
    note->cmsg_type = SCM_RIGHTS;
    note->cmsg_len = CMSG_LEN(files.size_bytes());
    std::memcpy(CMSG_DATA(note), files.data(), files.size_bytes());
  }
  if (sendmsg(fd(), &header, MSG_NOSIGNAL) >= 0) return true;
  if (errno == EAGAIN) return false;
  shutdown(fd(), SHUT_RDWR);  // So the failure shows in `receive`, after whatever the peer said last.
  return true;
}

std::optional<ConstBytes> UnixConnection::receive() {
  files_.clear();
  while (fault_.empty()) {
    iovec part{input_.data(), input_.size()};
    Ancillary ancillary{};
    msghdr header{nullptr, 0, &part, 1, &ancillary, sizeof ancillary, 0};
    const ssize_t count = recvmsg(fd(), &header, MSG_CMSG_CLOEXEC);
    if (count < 0 && errno == EAGAIN) break;
    if (count < 0 && errno == ECONNRESET) continue;  // It comes before the peer's last messages.
    if (count <= 0) {
      fault_ = count == 0 ? "the connection closed" : error_text();
      break;
    }
    const cmsghdr* note = CMSG_FIRSTHDR(&header);
    if (note != nullptr && note->cmsg_level == SOL_SOCKET && note->cmsg_type == SCM_RIGHTS) {
      std::array<int, kMaxFiles> numbers{};
      const std::size_t bytes = note->cmsg_len - CMSG_LEN(0);
      std::memcpy(numbers.data(), CMSG_DATA(note), bytes);
      for (const int number : std::span(numbers).first(bytes / sizeof(int))) files_.emplace_back(number);
    }
    return ConstBytes(input_).first(static_cast<std::size_t>(count));
  }
  return std::nullopt;
}

}  // namespace framecast::engine
