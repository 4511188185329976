#include "files/sensor_socket.hpp"

#include <linux/sock_diag.h>
#include <netinet/udp.h>

#include <cstring>

#include "engine/net/socket.hpp"

namespace framecast::files {

SensorSocket::SensorSocket(engine::Fd socket) : socket_(std::move(socket)) {
  engine::set_option(socket_, SOL_SOCKET, SO_TIMESTAMPNS, 1, "time a sensor's datagrams");
  engine::set_option(socket_, SOL_SOCKET, SO_RXQ_OVFL, 1, "count a sensor's lost datagrams");
}

std::optional<SensorSocket::Datagram> SensorSocket::receive(Bytes into) {
  Datagram datagram{};
  return receive({&into, 1}, {&datagram, 1}) == 1 ? std::optional(datagram) : std::nullopt;
}

std::size_t SensorSocket::receive(std::span<const Bytes> into, std::span<Datagram> described) {
  struct Envelope {
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(timespec)) + 2 * CMSG_SPACE(sizeof(int))> notes;
    iovec part;
    engine::NativeAddress sender;
  };
  std::array<Envelope, kMaxBatch> envelopes;
  std::array<mmsghdr, kMaxBatch> messages;
  for (std::size_t place = 0; place < into.size(); ++place) {
    auto& [notes, part, sender] = envelopes.at(place);
    part = {into[place].data(), into[place].size()};
    messages.at(place) = {{sender.get(), sender.size, &part, 1, notes.data(), notes.size(), 0}, 0};
  }
  const int received =
      recvmmsg(socket_.get(), messages.data(), static_cast<unsigned>(into.size()), MSG_TRUNC, nullptr);
  if (received < 0 && errno == EAGAIN) return 0;
  const auto count = static_cast<std::size_t>(engine::check(received, "receive from the sensor"));
  for (std::size_t place = 0; place < count; ++place) {
    auto& [message, bytes] = messages.at(place);
    std::uint32_t drops = drops_;
    std::uint32_t segment_bytes = bytes;
    timespec stamp{};
    for (cmsghdr* note = CMSG_FIRSTHDR(&message); note != nullptr; note = CMSG_NXTHDR(&message, note)) {
      if (note->cmsg_level == SOL_UDP) {
        std::memcpy(&segment_bytes, CMSG_DATA(note), sizeof segment_bytes);
      } else if (note->cmsg_type == SCM_TIMESTAMPNS) {
        std::memcpy(&stamp, CMSG_DATA(note), sizeof stamp);
      } else if (note->cmsg_type == SO_RXQ_OVFL) {
        std::memcpy(&drops, CMSG_DATA(note), sizeof drops);
      }
    }
    const std::chrono::nanoseconds time =
        std::chrono::seconds(stamp.tv_sec) + std::chrono::nanoseconds(stamp.tv_nsec);
    if (stop_ && time > stop_->time) return place;
    described[place] = {bytes, time, engine::Address::from(envelopes.at(place).sender.get()),
                        advance_drops(drops), segment_bytes};
  }
  return count;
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
