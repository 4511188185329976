#include "engine/net/acceptor.hpp"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>
#include <mutex>

#include "engine/fork.hpp"

namespace framecast::engine {

/// A descriptor that is given up to turn a caller away. All of a process's listeners share one.
struct Acceptor::Spare {
  std::mutex mutex;
  Fd fd{eventfd(0, EFD_CLOEXEC)};
};

Acceptor::Acceptor(Fd listener) : listener_(std::move(listener)) {
  struct Known {
    std::mutex mutex;
    std::weak_ptr<Spare> spare;
  };
  auto& known = of_process<Known>();
  const std::lock_guard lock(known.mutex);
  spare_ = known.spare.lock();
  if (!spare_) known.spare = spare_ = std::make_shared<Spare>();
}

Fd Acceptor::accept() {
  const int accepted = accept4(fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (accepted < 0 && errno == EMFILE) {  // Left in the queue, the caller would keep it readable for ever.
    const std::lock_guard lock(spare_->mutex);
    Fd& spare = spare_->fd;
    spare = Fd();
    spare = Fd(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC));
    shutdown(spare.get(), SHUT_RDWR);
    if (!spare) spare = Fd(eventfd(0, EFD_CLOEXEC));  // EMFILE comes even when nobody calls.
  }
  return Fd(close_in_children(accepted));
}

}  // namespace framecast::engine
