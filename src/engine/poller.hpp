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
  /// A poller that opens late has no descriptor of its own until it watches two, and so its `fd` changes.
  enum class Opening : std::uint8_t { at_once, late };

  explicit Poller(Opening opening = Opening::at_once);

  [[nodiscard]] int fd() const { return epoll_ ? epoll_.get() : only_fd_; }
  /// Takes its own descriptor now, if it has none.
  void open();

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
  int only_fd_ = -1;  // Until it is open. Its tag is the first of `tags_`.
  std::array<epoll_event, kBatch> events_{};
  std::array<std::uint64_t, kBatch> tags_{};
};

}  // namespace framecast::engine
