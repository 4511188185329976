#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstdint>
#include <span>

#include "engine/fd.hpp"

namespace framecast::engine {

/// Many descriptors behind one: `fd()` is readable while any of them is ready. Level-triggered.
class Poller {
 public:
  Poller();

  [[nodiscard]] int fd() const { return epoll_.get(); }

  void add(int fd, std::uint64_t tag);
  /// Sets the epoll events that make `fd` ready. At first that is EPOLLIN.
  void change(int fd, std::uint64_t tag, std::uint32_t events);
  void remove(int fd);

  /// The tags of ready descriptors, valid until the next call. Never blocks.
  std::span<const std::uint64_t> ready();

 private:
  static constexpr int kBatch = 64;

  void control(int operation, int fd, std::uint64_t tag, std::uint32_t events);

  Fd epoll_;
  std::array<epoll_event, kBatch> events_{};
  std::array<std::uint64_t, kBatch> tags_{};
};

}  // namespace framecast::engine
