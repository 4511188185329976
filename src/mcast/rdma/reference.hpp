#pragma once

#include "mcast/wire.hpp"

namespace framecast::mcast::rdma {

/// Where subscribers READ each frame over RC, a frame is one packet, and this takes the place of its payload.
struct Reference {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::uint32_t bytes = 0;
  /// For a lossy subscriber: a word with the lane sequence number below which its frames may have been
  /// overwritten.
  std::uint64_t floor_address = 0;
  std::uint32_t floor_key = 0;
  std::uint32_t reserved = 0;
};
static_assert(sizeof(Reference) == 32);

/// Frames over RC can be copied instead, so pinning them must leave this much for two subscribers'
/// connections.
inline constexpr std::size_t kLockedForConnections = 4U << 20U;

}  // namespace framecast::mcast::rdma
