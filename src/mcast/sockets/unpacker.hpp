#pragma once

#include "mcast/link.hpp"
#include "mcast/pool.hpp"

namespace framecast::mcast::sockets {

/// Takes packets that a socket has put in host memory to their places.
class Unpacker {
 public:
  explicit Unpacker(const LinkSetup& setup)
      : pool_(setup.pool), stager_(pool_->stager(setup.loop)), placement_(make_placement(setup)) {}

  engine::CopyBatcher& batcher() { return stager_.batcher(); }
  Placement& placement() { return *placement_; }
  /// False while the GPU is too far behind. If true, `Stager::kBurstBytes` may be landed.
  bool has_room() { return stager_.make_room(); }

  void land(ConstBytes packet, Receiver& receiver, Time now) {
    receiver.on_whole_packet(packet, now, [this, &receiver](const Landing& landing, ConstBytes payload) {
      stager_.add(
          placement_->move(landing.slot, receiver.record(landing.slot).info, landing.offset, payload));
    });
  }

 private:
  std::shared_ptr<Pool> pool_;
  Stager& stager_;
  std::shared_ptr<Placement> placement_;
};

}  // namespace framecast::mcast::sockets
