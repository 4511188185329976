#pragma once

#include <atomic>

#include "engine/host_device.hpp"
#include "mcast/rdma/reference.hpp"
#include "mcast/rdma/window.hpp"

namespace framecast::mcast::rdma {

/// A publisher's side of one subscriber's READs over RC. It must outlive that subscriber's queue pair.
class Lender {
 public:
  explicit Lender(RegisteredWindow& window)
      : window_(window),
        floor_(engine::allocate_host(sizeof(std::uint64_t))),
        floor_region_(window.port().register_host(floor_.bytes(), IBV_ACCESS_REMOTE_READ)) {}

  [[nodiscard]] Reference refer_to(const PacketBatch::Packet& packet) const {
    if (packet.bytes == 0) return {};
    return {reinterpret_cast<std::uintptr_t>(packet.payload), window_.region_of(packet.payload).rkey,
            packet.bytes, reinterpret_cast<std::uintptr_t>(floor_.data()), floor_region_->rkey};
  }

  /// Call it before the slots of the frames below `lane_sequence` are used again.
  void revoke(std::uint64_t lane_sequence) {
    std::atomic_ref(*reinterpret_cast<std::uint64_t*>(floor_.data())) = lane_sequence;
  }

 private:
  RegisteredWindow& window_;
  engine::Buffer floor_;
  engine::verbs::Region floor_region_;
};

}  // namespace framecast::mcast::rdma
