#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include "engine/basics.hpp"
#include "engine/fail.hpp"
#include "engine/fd.hpp"

namespace framecast::engine {

/// Waits until one of the descriptors is ready, a signal comes or the deadline passes.
inline void poll_until(std::span<pollfd> descriptors, Time deadline) {
  const auto nanoseconds = std::chrono::nanoseconds(std::max(deadline - Clock::now(), Duration())).count();
  const timespec timeout{.tv_sec = nanoseconds / std::nano::den, .tv_nsec = nanoseconds % std::nano::den};
  ppoll(descriptors.data(), descriptors.size(), deadline == kNever ? nullptr : &timeout, nullptr);
}

/// A descriptor that is readable from `notify` until `clear`. Another process can ring it too.
class Notifier {
 public:
  Notifier() : fd_(check(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an event descriptor")) {}
  explicit Notifier(Fd received) : fd_(std::move(received)) {}

  [[nodiscard]] int fd() const { return fd_.get(); }
  void notify() const { eventfd_write(fd(), 1); }

  void clear() const {
    eventfd_t count = 0;
    eventfd_read(fd(), &count);
  }

  void wait_until(Time deadline) const {
    pollfd watched{fd(), POLLIN, 0};
    poll_until({&watched, 1}, deadline);
  }

 private:
  Fd fd_;
};

}  // namespace framecast::engine
