#include "files/sensor_socket.hpp"

#include <linux/sock_diag.h>

#include <cstring>

#include "engine/net/socket.hpp"

namespace framecast::files {

SensorSocket::SensorSocket(engine::Fd socket) : socket_(std::move(socket)) {
  engine::set_option(socket_, SOL_SOCKET, SO_TIMESTAMPNS, 1, "time a sensor's datagrams");
  engine::set_option(socket_, SOL_SOCKET, SO_RXQ_OVFL, 1, "count a sensor's lost datagrams");
}

std::optional<SensorSocket::Datagram> SensorSocket::receive(Bytes into) {
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(timespec)) + CMSG_SPACE(sizeof drops_)> notes{};
  iovec part{into.data(), into.size()};
  engine::NativeAddress sender;
  msghdr message{sender.get(), sender.size, &part, 1, notes.data(), notes.size(), 0};
  const ssize_t received = recvmsg(socket_.get(), &message, MSG_TRUNC);
  if (received < 0 && errno == EAGAIN) return std::nullopt;
  const auto bytes = static_cast<std::size_t>(engine::check(received, "receive from the sensor"));
  std::uint32_t drops = drops_;
  timespec stamp{};
  for (cmsghdr* note = CMSG_FIRSTHDR(&message); note != nullptr; note = CMSG_NXTHDR(&message, note)) {
    if (note->cmsg_type == SCM_TIMESTAMPNS) std::memcpy(&stamp, CMSG_DATA(note), sizeof stamp);
    if (note->cmsg_type == SO_RXQ_OVFL) std::memcpy(&drops, CMSG_DATA(note), sizeof drops);
  }
  const std::chrono::nanoseconds time =
      std::chrono::seconds(stamp.tv_sec) + std::chrono::nanoseconds(stamp.tv_nsec);
  if (stop_ && time > stop_->time) return std::nullopt;
  return {{bytes, time, engine::Address::from(sender.get()), advance_drops(drops)}};
}

std::uint32_t SensorSocket::kernel_drops() const {
  std::array<std::uint32_t, SK_MEMINFO_VARS> counters{};
  socklen_t size = sizeof counters;
  engine::check(getsockopt(socket_.get(), SOL_SOCKET, SO_MEMINFO, counters.data(), &size),
                "count lost datagrams");
  return counters[SK_MEMINFO_DROPS];
}

std::uint32_t SensorSocket::advance_drops(std::uint32_t total) {
  return static_cast<std::int32_t>(total - drops_) > 0 ? total - std::exchange(drops_, total) : 0;
}

}  // namespace framecast::files
