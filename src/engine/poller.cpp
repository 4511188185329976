#include "engine/poller.hpp"

#include "engine/fail.hpp"

namespace framecast::engine {

Poller::Poller() : epoll_(check(epoll_create1(EPOLL_CLOEXEC), "create an epoll descriptor")) {}

void Poller::control(int operation, int fd, std::uint64_t tag, std::uint32_t events) {
  epoll_event event{.events = events, .data = {.u64 = tag}};
  check(epoll_ctl(epoll_.get(), operation, fd, &event), "watch a descriptor");
}

void Poller::add(int fd, std::uint64_t tag) {
  control(EPOLL_CTL_ADD, fd, tag, EPOLLIN);
}

void Poller::change(int fd, std::uint64_t tag, std::uint32_t events) {
  control(EPOLL_CTL_MOD, fd, tag, events);
}

void Poller::remove(int fd) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

std::span<const std::uint64_t> Poller::ready() {
  const int found = epoll_wait(epoll_.get(), events_.data(), kBatch, 0);
  const auto count = static_cast<std::size_t>(std::max(found, 0));
  for (std::size_t i = 0; i < count; ++i) tags_[i] = events_[i].data.u64;
  return {tags_.data(), count};
}

}  // namespace framecast::engine
