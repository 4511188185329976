#pragma once

#include <array>

#include "engine/copy_batcher.hpp"
#include "mcast/wire.hpp"

namespace framecast::mcast::sockets {

/// Pinned memory that received payloads wait in on their way to the GPU. They are packed without their
/// headers, so fragments that came in order cross the bus as one copy while the next are being received.
class Stager {
 public:
  /// `burst_bytes` is the most that is added between calls to `make_room`.
  Stager(engine::Device& device, std::size_t burst_bytes)
      : chunk_bytes_(kCopyBytes + burst_bytes), memory_(device.allocate_staging(kChunks * chunk_bytes_)) {}

  /// Returns false while the GPU is too far behind.
  bool make_room(engine::CopyBatcher& batcher) {
    if (used_ >= kCopyBytes) {
      emptied_at_[chunk_] = batcher.ticket();
      batcher.flush();
      chunk_ = (chunk_ + 1) % kChunks;
      used_ = 0;
    }
    return batcher.reached(emptied_at_[chunk_]);
  }

  void add(engine::CopyBatcher& batcher, std::byte* to, ConstBytes payload) {
    std::byte* staged = memory_.data() + chunk_ * chunk_bytes_ + used_;
    engine::stream_bytes(payload, staged);
    batcher.add({to, staged, payload.size()});
    used_ += round_up(payload.size(), kPayloadAlignment);
  }

 private:
  static constexpr std::size_t kCopyBytes = 1U << 20U;
  static constexpr std::size_t kChunks = 8;

  std::size_t chunk_bytes_;
  engine::Buffer memory_;
  std::array<engine::CopyBatcher::Ticket, kChunks> emptied_at_{};
  std::size_t chunk_ = 0;
  std::size_t used_ = 0;
};

}  // namespace framecast::mcast::sockets
