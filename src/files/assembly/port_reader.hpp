#pragma once

#include "engine/notifier.hpp"
#include "files/sensor_port.hpp"

namespace framecast::files {

/// Reads one of a sensor's ports in batches. For one thread, but for `wake`.
class PortReader : Immovable {
 public:
  struct Packet {
    ConstBytes bytes;
    std::chrono::nanoseconds time;  ///< Of its arrival.
    const engine::Address* sender;
  };

  explicit PortReader(SensorPort port) : port_(std::move(port)) {
    for (std::size_t place = 0; place < buffers_.size(); ++place)
      buffers_.at(place) = std::span(memory_).subspan(place * kMessageBytes, kMessageBytes);
  }

  /// They are valid until the next call. Empty if none waits. Never blocks.
  std::span<const Packet> read() {
    constexpr unsigned kLongestRun =
        64;  // Of one socket's batches, so that the quiet ones cost few system calls.
    packets_.clear();
    for (std::size_t tried = 0; packets_.empty() && tried <= port_.sockets.size(); ++tried) {
      const std::size_t count =
          run_++ < kLongestRun ? port_.sockets[current_].receive(buffers_, datagrams_) : 0;
      for (std::size_t place = 0; place < count; ++place) split(datagrams_.at(place), buffers_.at(place));
      if (count > 0) break;
      current_ = (current_ + 1) % port_.sockets.size();
      run_ = 0;
    }
    if (!packets_.empty()) port_.watch.heard(Clock::now());
    return packets_;
  }

  /// Until a datagram or a `wake` comes, but not past the limit.
  void wait(Duration limit) {
    watched_.assign({{wakeup_.fd(), POLLIN, 0}});
    for (const SensorSocket& socket : port_.sockets) watched_.push_back({socket.fd().get(), POLLIN, 0});
    engine::poll_until(watched_, Clock::now() + std::min(limit, SensorPort::kLongestListen));
    if (watched_.front().revents != 0) wakeup_.clear();
    if (std::ranges::all_of(std::span(watched_).subspan(1),
                            [](const pollfd& one) { return one.revents == 0; }))
      port_.watch.idle(Clock::now(), port_.sockets.front().fd());
  }
  void wake() const { wakeup_.notify(); }

  /// From now on, it gives only the datagrams that have already come.
  void stop() { std::ranges::for_each(port_.sockets, &SensorSocket::stop); }
  /// How many its sockets have dropped before the datagrams read since the last call.
  std::uint64_t take_drops() { return std::exchange(drops_, 0); }
  /// Those that no datagram has followed. Ask after the last read.
  std::uint64_t take_last_drops() {
    std::uint64_t drops = 0;
    for (SensorSocket& socket : port_.sockets) drops += socket.take_drops();
    return drops;
  }

 private:
  static constexpr std::size_t kMessageBytes = 65536;
  static constexpr std::size_t kMessages = 8;  // Few enough to stay in cache until they are copied out.

  void split(const SensorSocket::Datagram& datagram, ConstBytes buffer) {
    drops_ += datagram.dropped;
    ConstBytes rest = buffer.first(std::min(datagram.bytes, buffer.size()));
    do {
      const std::size_t bytes = std::min(rest.size(), datagram.segment_bytes);
      packets_.push_back({rest.first(bytes), datagram.time, &datagram.sender});
      rest = rest.subspan(bytes);
    } while (!rest.empty());
  }

  SensorPort port_;
  engine::Notifier wakeup_;
  std::vector<pollfd> watched_;
  std::vector<std::byte> memory_ = std::vector<std::byte>(kMessages * kMessageBytes);
  std::array<Bytes, kMessages> buffers_{};
  std::array<SensorSocket::Datagram, kMessages> datagrams_{};
  std::vector<Packet> packets_;
  std::size_t current_ = 0;
  unsigned run_ = 0;
  std::uint64_t drops_ = 0;
};

}  // namespace framecast::files
