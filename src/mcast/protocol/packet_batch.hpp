#pragma once

#include <vector>

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// Names a subscriber to its publisher. Never reused, and never kEveryone.
using PeerId = std::uint32_t;
inline constexpr PeerId kEveryone = 0;

/// Packets on their way out: headers written in host memory, payloads left where they lie.
class PacketBatch {
 public:
  struct Packet {
    PeerId to;
    std::uint32_t bytes;
    const std::byte* payload;  ///< Null for padding, whose content does not matter.
    bool heartbeat = false;
  };

  PacketBatch(Bytes header_storage, std::size_t header_bytes)
      : headers_(header_storage), header_bytes_(header_bytes), capacity_(headers_.size() / header_bytes) {
    packets_.reserve(capacity_);
  }

  void add(const Prefix& prefix, Position position, const FrameInfo& frame, const Packet& packet) {
    packets_.emplace_back(packet.to, packet.bytes, packet.payload, packet.heartbeat);
    encode(prefix, position, frame, header(packets_.size() - 1));
  }

  /// Batches are numbered from 1, in the order in which they are sent.
  void reset(std::uint64_t number) {
    packets_.clear();
    number_ = number;
  }

  [[nodiscard]] bool full() const { return packets_.size() == capacity_; }
  [[nodiscard]] std::span<Packet> packets() { return packets_; }
  [[nodiscard]] Bytes header(std::size_t packet) const {
    return headers_.subspan(packet * header_bytes_, header_bytes_);
  }
  [[nodiscard]] std::uint64_t number() const { return number_; }

 private:
  Bytes headers_;
  std::size_t header_bytes_;
  std::size_t capacity_;
  std::vector<Packet> packets_;
  std::uint64_t number_ = 0;
};

}  // namespace framecast::mcast
