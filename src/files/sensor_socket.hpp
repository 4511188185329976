#pragma once

#include "engine/fd.hpp"
#include "engine/net/address.hpp"
#include "files/frame_source.hpp"

namespace framecast::files {

/// A bound UDP socket, with a count of the datagrams that the kernel dropped. Never blocks.
class SensorSocket {
 public:
  struct Datagram {
    std::size_t bytes;  ///< It may be more than was kept.
    std::chrono::nanoseconds time;
    engine::Address sender;
    std::uint32_t dropped;      ///< Just before it.
    std::size_t segment_bytes;  ///< Where receive offload has merged several, the size of each but the last.
  };

  static constexpr std::size_t kMaxBatch = 16;

  explicit SensorSocket(engine::Fd socket);

  [[nodiscard]] const engine::Fd& fd() const { return socket_; }
  std::optional<Datagram> receive(Bytes into);
  /// Reads a datagram into each of up to `kMaxBatch` buffers, and returns how many it has described.
  std::size_t receive(std::span<const Bytes> into, std::span<Datagram> described);
  /// Those that no datagram has told of. Ask only when none waits, or after `stop`.
  std::uint32_t take_drops() { return advance_drops(stop_ ? stop_->drops : kernel_drops()); }
  /// From now on, it gives only the datagrams that have already come.
  void stop() { stop_ = {std::chrono::system_clock::now().time_since_epoch(), kernel_drops()}; }

 private:
  struct Stop {
    std::chrono::nanoseconds time;
    std::uint32_t drops;
  };

  [[nodiscard]] std::uint32_t kernel_drops() const;
  std::uint32_t advance_drops(std::uint32_t total);

  engine::Fd socket_;
  std::uint32_t drops_ = 0;
  std::optional<Stop> stop_;
};

}  // namespace framecast::files
