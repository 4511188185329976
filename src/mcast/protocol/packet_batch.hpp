#pragma once

#include <algorithm>
#include <vector>

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// Names a subscriber to its publisher. Never reused, and never kEveryone.
using PeerId = std::uint32_t;
inline constexpr PeerId kEveryone = 0;

inline constexpr std::uint64_t kNoSequence = UINT64_MAX;

/// Packets on their way out: headers written in host memory, payloads left where they lie.
class PacketBatch {
 public:
  struct Packet {
    PeerId to;
    std::uint32_t bytes;
    const std::byte* payload;  ///< Null for padding, whose content does not matter.
  };

  PacketBatch(Bytes header_storage, std::size_t header_bytes)
      : headers_(header_storage), header_bytes_(header_bytes), capacity_(headers_.size() / header_bytes) {
    packets_.reserve(capacity_);
  }

  void add(const Header& header, const Packet& packet) {
    encode(header, this->header(packets_.size()));
    packets_.push_back(packet);
    if (packet.payload != nullptr) oldest_sequence_ = std::min(oldest_sequence_, header.position.sequence);
  }

  void clear() {
    packets_.clear();
    oldest_sequence_ = kNoSequence;
  }

  [[nodiscard]] bool full() const { return packets_.size() == capacity_; }
  [[nodiscard]] std::span<Packet> packets() { return packets_; }
  [[nodiscard]] Bytes header(std::size_t packet) const {
    return headers_.subspan(packet * header_bytes_, header_bytes_);
  }
  /// The oldest frame whose slot this batch points into.
  [[nodiscard]] std::uint64_t oldest_sequence() const { return oldest_sequence_; }

 private:
  Bytes headers_;
  std::size_t header_bytes_;
  std::size_t capacity_;
  std::vector<Packet> packets_;
  std::uint64_t oldest_sequence_ = kNoSequence;
};

}  // namespace framecast::mcast
