#include "engine/poller.hpp"

#include <poll.h>

#include "engine/fail.hpp"

namespace framecast::engine {

Poller::Poller(Opening opening) {
  if (opening == Opening::at_once) open();
}

void Poller::open() {
  if (epoll_) return;
  Fd epoll(check(epoll_create1(EPOLL_CLOEXEC), "create an epoll descriptor"));
  epoll_event only{.events = EPOLLIN, .data = {.u64 = tags_.front()}};
  if (only_fd_ >= 0) check(epoll_ctl(epoll.get(), EPOLL_CTL_ADD, only_fd_, &only), "watch a descriptor");
  epoll_ = std::move(epoll);
  only_fd_ = -1;
}

void Poller::control(int operation, int fd, std::uint64_t tag, std::uint32_t events) {
  open();
  epoll_event event{.events = events, .data = {.u64 = tag}};
  check(epoll_ctl(epoll_.get(), operation, fd, &event), "watch a descriptor");
}

void Poller::add(int fd, std::uint64_t tag) {
  if (this->fd() >= 0) return control(EPOLL_CTL_ADD, fd, tag, EPOLLIN);
  only_fd_ = fd;
  tags_.front() = tag;
}

void Poller::change(int fd, std::uint64_t tag, std::uint32_t events) {
  control(EPOLL_CTL_MOD, fd, tag, events);
}

void Poller::remove(int fd) {
  if (fd == only_fd_) only_fd_ = -1;
  if (epoll_) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

std::span<const std::uint64_t> Poller::ready() {
  if (!epoll_) {
    pollfd only{only_fd_, POLLIN, 0};
    return {tags_.data(), poll(&only, 1, 0) == 1 ? 1U : 0U};
  }
  const int found = epoll_wait(epoll_.get(), events_.data(), kBatch, 0);
  const auto count = static_cast<std::size_t>(std::max(found, 0));
  for (std::size_t i = 0; i < count; ++i) tags_[i] = events_[i].data.u64;
  return {tags_.data(), count};
}

}  // namespace framecast::engine
