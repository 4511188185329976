#pragma once

#include "mcast/link.hpp"
#include "mcast/pool.hpp"

namespace framecast::mcast::sockets {

/// Takes packets that a socket has put in host memory to the subscriber's pool, or to the connection's own
/// slots if it has any.
class Unpacker {
 public:
  Unpacker(const LinkSetup& setup, const Layout& layout)
      : slots_(setup.slots),
        header_bytes_(layout.header_bytes()),
        pool_(setup.pool),
        share_(slots_.data == nullptr ? std::make_unique<PoolShare>(pool_) : nullptr) {}

  engine::CopyBatcher& batcher() { return pool_->stager().batcher(); }
  PoolShare* share() { return share_.get(); }
  /// False while the GPU is too far behind. If true, `Stager::kBurstBytes` may be landed.
  bool has_room() { return pool_->stager().make_room(); }

  void land(ConstBytes packet, Receiver& receiver, Time now) {
    const ConstBytes header = packet.first(std::min(packet.size(), header_bytes_));
    const ConstBytes payload = packet.subspan(header.size());
    const std::optional<Landing> landing = receiver.on_packet(header, payload.size(), now);
    if (!landing) return;
    std::byte* block = share_ ? share_->place(landing->slot) : slots_.at(landing->slot);
    pool_->stager().add(block + landing->offset, payload);
  }

 private:
  SlotArray slots_;
  std::size_t header_bytes_;
  std::shared_ptr<Pool> pool_;
  std::unique_ptr<PoolShare> share_;
};

}  // namespace framecast::mcast::sockets
