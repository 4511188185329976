#pragma once

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>

#include "engine/fd.hpp"
#include "engine/fork.hpp"

namespace framecast::engine {

/// Takes callers from a listening socket of any family. Never blocks.
class Acceptor {
 public:
  explicit Acceptor(Fd listener) : listener_(std::move(listener)), spare_(eventfd(0, EFD_CLOEXEC)) {}

  [[nodiscard]] const Fd& socket() const { return listener_; }
  [[nodiscard]] int fd() const { return listener_.get(); }

  /// Gives no descriptor if nobody calls.
  Fd accept() {
    const int accepted = accept4(fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (accepted < 0 && errno == EMFILE) {  // Left in the queue, the caller would keep it readable for ever.
      spare_ = Fd();
      spare_ = Fd(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC));
      shutdown(spare_.get(), SHUT_RDWR);
      if (!spare_) spare_ = Fd(eventfd(0, EFD_CLOEXEC));  // EMFILE comes even when nobody calls.
    }
    return Fd(close_in_children(accepted));
  }

 private:
  Fd listener_;
  Fd spare_;  // Given up to turn a caller away when the process has no descriptor left.
};

}  // namespace framecast::engine
