#pragma once

#include <vector>

#include "mcast/packing.hpp"

namespace framecast::mcast {

/// Names a subscriber to its publisher. Never reused, and never kEveryone.
using PeerId = std::uint32_t;
inline constexpr PeerId kEveryone = 0;

/// Packets on their way out: headers written in host memory, payloads left where they lie. Small frames may
/// share a packet, whose payload the caller completes by making the `copies`.
class PacketBatch {
 public:
  struct Packet {
    PeerId to;
    std::uint32_t bytes;
    const std::byte* payload;  ///< Null for padding, whose content does not matter.
    bool heartbeat = false;
    bool packed = false;  ///< Its payload lies in the storage for packing.
  };

  struct Copy {
    std::byte* to;
    const std::byte* from;
    std::size_t bytes;
  };

  /// With no `payload_bytes`, each frame has packets of its own.
  struct Packing {
    Bytes storage;
    std::size_t payload_bytes;  ///< The most in one packet.
  };

  PacketBatch(Bytes header_storage, std::size_t header_bytes, Packing packing = {{}, 0})
      : headers_(header_storage),
        header_bytes_(header_bytes),
        capacity_(headers_.size() / header_bytes),
        packing_(packing) {
    packets_.reserve(capacity_);
    copies_.reserve(packing.storage.size() / sizeof(PackRecord));
  }

  void add(const Prefix& prefix, Position position, const FrameInfo& frame, const Packet& packet) {
    packets_.emplace_back(packet.to, packet.bytes, packet.payload, packet.heartbeat);
    encode(prefix, position, frame, header(packets_.size() - 1));
    if (packing_.payload_bytes == 0) return;
    const bool small =
        !packet.heartbeat && packet.bytes == frame.bytes && frame.bytes <= kMaxPackedFrameBytes;
    tail_ = {small ? position.lane_sequence + 1 : kNoSequence, frame.sequence, frame.stream_events,
             frame.attempt, prefix.type};
  }

  /// Whether this frame can follow the last packet's. It can even if the batch is full.
  [[nodiscard]] bool can_pack(PeerId to, Type type, std::uint64_t lane_sequence,
                              const FrameInfo& frame) const {
    return lane_sequence == tail_.next && type == tail_.type && to == packets_.back().to &&
           frame.bytes <= kMaxPackedFrameBytes && frame.attempt == tail_.attempt &&
           frame.stream_events == tail_.stream_events && frame.sequence - tail_.sequence <= UINT32_MAX &&
           padded(packets_.back().bytes) + packed_bytes(frame.control.size(), frame.bytes) <=
               packing_.payload_bytes;
  }

  /// Only if it can. Returns by how much the packet has grown.
  std::size_t pack(const FrameInfo& frame, const std::byte* payload) {
    Packet& packet = packets_.back();
    const std::size_t before = packet.bytes;
    if (!std::exchange(packet.packed, true)) packet.payload = append(packet.payload, packet.bytes);
    const PackRecord record{static_cast<std::uint16_t>(frame.bytes),
                            static_cast<std::uint16_t>(frame.control.size()),
                            static_cast<std::uint32_t>(frame.sequence - tail_.sequence),
                            frame.index,
                            frame.capture_ns,
                            frame.source};
    std::memcpy(take(sizeof record), &record, sizeof record);
    copy_bytes(frame.control, take(frame.control.size()));
    append(payload, frame.bytes);
    packet.bytes = static_cast<std::uint32_t>(packing_.storage.data() + used_ - packet.payload);
    ++tail_.next;
    tail_.sequence = frame.sequence;
    set_further_frames(header(packets_.size() - 1), ++tail_.further_frames);
    return packet.bytes - before;
  }

  /// Batches are numbered from 1, in the order in which they are sent.
  void reset(std::uint64_t number) {
    packets_.clear();
    copies_.clear();
    used_ = 0;
    tail_ = {};
    number_ = number;
  }

  [[nodiscard]] bool full() const {
    return packets_.size() == capacity_ || used_ + packing_.payload_bytes > packing_.storage.size();
  }
  [[nodiscard]] std::span<Packet> packets() { return packets_; }
  /// From the window, to the packets that have several frames.
  [[nodiscard]] std::span<const Copy> copies() const { return copies_; }
  [[nodiscard]] Bytes header(std::size_t packet) const {
    return headers_.subspan(packet * header_bytes_, header_bytes_);
  }
  [[nodiscard]] std::uint64_t number() const { return number_; }

 private:
  /// The last packet's last frame.
  struct Tail {
    std::uint64_t next = kNoSequence;  ///< The lane sequence number that may follow it.
    std::uint64_t sequence = 0;
    std::uint32_t stream_events = 0;
    std::uint16_t attempt = 0;
    Type type{};
    std::uint16_t further_frames = 0;
  };

  /// Storage for so many bytes, and zeros that pad them.
  std::byte* take(std::size_t bytes) {
    std::byte* place = packing_.storage.data() + used_;
    used_ += padded(bytes);
    if (padded(bytes) != bytes) std::memset(place + padded(bytes) - kPayloadAlignment, 0, kPayloadAlignment);
    return place;
  }

  std::byte* append(const std::byte* payload, std::size_t bytes) {
    std::byte* place = take(bytes);
    if (bytes > 0) copies_.emplace_back(place, payload, bytes);
    return place;
  }

  Bytes headers_;
  std::size_t header_bytes_;
  std::size_t capacity_;
  Packing packing_;
  std::vector<Packet> packets_;
  std::vector<Copy> copies_;
  std::size_t used_ = 0;  // Of the storage for packing.
  Tail tail_;
  std::uint64_t number_ = 0;
};

}  // namespace framecast::mcast
