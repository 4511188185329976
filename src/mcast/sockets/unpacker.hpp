#pragma once

#include "mcast/link.hpp"
#include "mcast/sockets/stager.hpp"

namespace framecast::mcast::sockets {

/// Takes packets that a socket has put in host memory to the subscriber's slots.
class Unpacker {
 public:
  /// `burst_bytes` is the most that is landed between calls to `has_room`.
  Unpacker(const LinkSetup& setup, const Layout& layout, std::size_t burst_bytes)
      : slots_(setup.slots),
        header_bytes_(layout.header_bytes()),
        stager_(setup.device->cpu_accessible() ? nullptr
                                               : std::make_unique<Stager>(*setup.device, burst_bytes)),
        batcher_(setup.device->copy_queue(engine::Device::Route::across_bus), kMaxMoves + setup.slots.count) {
  }

  engine::CopyBatcher& batcher() { return batcher_; }
  /// False while the GPU is too far behind.
  bool has_room() { return !stager_ || stager_->make_room(batcher_); }

  void land(ConstBytes packet, Receiver& receiver, Time now) {
    const ConstBytes header = packet.first(std::min(packet.size(), header_bytes_));
    const ConstBytes payload = packet.subspan(header.size());
    const std::optional<Landing> landing = receiver.on_packet(header, payload.size(), now);
    if (!landing) return;
    std::byte* to = slots_.at(landing->slot) + landing->offset;
    if (stager_) {
      stager_->add(batcher_, to, payload);
    } else {
      copy_bytes(payload, to);
    }
  }

 private:
  static constexpr std::size_t kMaxMoves = 4096;

  SlotArray slots_;
  std::size_t header_bytes_;
  std::unique_ptr<Stager> stager_;
  engine::CopyBatcher batcher_;
};

}  // namespace framecast::mcast::sockets
