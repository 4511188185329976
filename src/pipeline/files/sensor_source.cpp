#include "pipeline/files/sensor_source.hpp"

#include <linux/sock_diag.h>
#include <poll.h>

#include <cstring>

#include "engine/bell.hpp"
#include "engine/log.hpp"
#include "engine/net/socket.hpp"
#include "engine/net/udp.hpp"

namespace framecast::pipeline {
namespace {

constexpr Duration kLongestListen = std::chrono::milliseconds(100);

engine::Fd listen_to_sensor(engine::Address address, const std::string& interface) {
  if (!IN_MULTICAST(address.ip)) return engine::open_port_socket(address);
  if (interface.empty()) {
    engine::fail(ErrorCode::invalid_argument,
                 "{} is a multicast group; name its network with --sensor-interface", address.host());
  }
  return engine::open_group_socket(engine::interface_named(interface), address, engine::Merging::off);
}

class SensorSource final : public FrameSource {
 public:
  SensorSource(engine::Address address, const SourceOptions& options)
      : socket_(listen_to_sensor(address, options.interface)), description_(describe_datagrams(options)) {
    engine::set_option(socket_, SOL_SOCKET, SO_TIMESTAMPNS, 1, "time a sensor's datagrams");
    engine::set_option(socket_, SOL_SOCKET, SO_RXQ_OVFL, 1, "count a sensor's lost datagrams");
  }

  [[nodiscard]] const Description& description() const override { return description_; }

  std::optional<Sample> read(Bytes frame) override {
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(timespec)) + CMSG_SPACE(sizeof drops_)> notes{};
    iovec part{frame.data(), frame.size()};
    msghdr message{nullptr, 0, &part, 1, notes.data(), notes.size(), 0};
    const ssize_t received = recvmsg(socket_.get(), &message, MSG_TRUNC);
    if (received < 0 && errno == EAGAIN) return idle();
    Sample sample{static_cast<std::size_t>(engine::check(received, "receive from the sensor"))};
    for (cmsghdr* note = CMSG_FIRSTHDR(&message); note != nullptr; note = CMSG_NXTHDR(&message, note)) {
      if (note->cmsg_type == SCM_TIMESTAMPNS) {
        timespec time{};
        std::memcpy(&time, CMSG_DATA(note), sizeof time);
        sample.capture_time = std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
      } else if (note->cmsg_type == SO_RXQ_OVFL) {
        std::uint32_t drops = 0;
        std::memcpy(&drops, CMSG_DATA(note), sizeof drops);
        sample.dropped = count_drops(drops);
      }
    }
    if (sample.bytes <= frame.size()) return sample;
    if (!std::exchange(warned_of_size_, true)) {
      engine::log_warning(
          fmt::format("a datagram of {} B is over --frame-bytes; each such counts as lost", received));
    }
    return Sample{.dropped = sample.dropped + 1};
  }

 private:
  // A datagram tells of the drops before it. Those after the last one must be asked for.
  Sample idle() {
    pollfd watched{socket_.get(), POLLIN, 0};
    engine::poll_until({&watched, 1}, Clock::now() + kLongestListen);
    if (watched.revents != 0) return {};
    std::array<std::uint32_t, SK_MEMINFO_VARS> counters{};
    socklen_t size = sizeof counters;
    engine::check(getsockopt(socket_.get(), SOL_SOCKET, SO_MEMINFO, counters.data(), &size),
                  "count lost datagrams");
    return {.dropped = count_drops(counters[SK_MEMINFO_DROPS])};
  }

  std::uint32_t count_drops(std::uint32_t total) {
    if (static_cast<std::int32_t>(total - drops_) <= 0) return 0;
    if (!std::exchange(warned_of_drops_, true)) {
      engine::log_warning(
          "the sensor's datagrams came faster than they were sent on, and count as lost; look for a slow "
          "subscriber with framecast ls, or raise net.core.rmem_max");
    }
    return total - std::exchange(drops_, total);
  }

  engine::Fd socket_;
  Description description_;
  std::uint32_t drops_ = 0;
  bool warned_of_size_ = false;
  bool warned_of_drops_ = false;
};

}  // namespace

std::unique_ptr<FrameSource> open_sensor(const std::string& address, const SourceOptions& options) {
  if (options.port)
    engine::fail(ErrorCode::invalid_argument, "--port is for captures; give udp://HOST:PORT alone");
  return std::make_unique<SensorSource>(engine::Address::resolve(address), options);
}

}  // namespace framecast::pipeline
