#pragma once

#include <array>

#include "engine/copy_batcher.hpp"
#include "mcast/wire.hpp"

namespace framecast::mcast {

/// Takes payloads from a socket's buffer to a subscriber's memory. On their way to a GPU they wait in pinned
/// memory, packed without their headers, so fragments that came in order cross the bus as one copy while the
/// next are being received. All links that share one must run on one I/O thread.
class Stager : Immovable {
 public:
  /// The most that may be added between calls to `make_room`.
  static constexpr std::size_t kBurstBytes = 384U << 10U;

  /// If `uncached`, it writes host memory past the caches.
  Stager(engine::Device& device, bool uncached)
      : uncached_(uncached),
        memory_(device.cpu_accessible() ? engine::Buffer() : device.allocate_staging(kChunks * kChunkBytes)),
        batcher_(device.copy_queue(engine::Device::Route::across_bus), staged() ? kMaxMoves : 0) {}

  engine::CopyBatcher& batcher() { return batcher_; }

  /// Returns false while the GPU is too far behind.
  bool make_room() {
    if (used_ >= kCopyBytes) {
      emptied_at_[chunk_] = batcher_.ticket();
      batcher_.flush();
      chunk_ = (chunk_ + 1) % kChunks;
      used_ = 0;
    }
    return batcher_.reached(emptied_at_[chunk_]);
  }

  void add(const engine::Move& move) {
    if (move.bytes == 0) return;
    const ConstBytes payload(move.from, move.bytes);
    if (!staged()) {
      uncached_ ? engine::stream_bytes(payload, move.to) : void(copy_bytes(payload, move.to));
      return;
    }
    std::byte* pinned = memory_.data() + chunk_ * kChunkBytes + used_;
    engine::stream_bytes(payload, pinned);
    batcher_.add({move.to, pinned, payload.size()});
    used_ += round_up(payload.size(), kPayloadAlignment);
  }

 private:
  static constexpr std::size_t kCopyBytes = 1U << 20U;
  static constexpr std::size_t kChunkBytes = kCopyBytes + kBurstBytes;
  static constexpr std::size_t kChunks = 8;
  static constexpr std::size_t kMaxMoves = 8192;

  [[nodiscard]] bool staged() const { return memory_.data() != nullptr; }

  bool uncached_;
  engine::Buffer memory_;
  engine::CopyBatcher batcher_;  // After the memory, as its destruction waits for the copies.
  std::array<engine::CopyBatcher::Ticket, kChunks> emptied_at_{};
  std::size_t chunk_ = 0;
  std::size_t used_ = 0;
};

}  // namespace framecast::mcast
