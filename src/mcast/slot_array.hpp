#pragma once

#include <algorithm>

#include "engine/basics.hpp"

namespace framecast::mcast {

/// Equal slots, one after another in memory that someone else owns.
struct SlotArray {
  std::byte* data = nullptr;
  std::size_t stride = 0;
  std::uint32_t count = 0;

  /// Slots that Framecast allocates are aligned as cudaMalloc aligns.
  static std::size_t stride_for(std::size_t frame_bytes) {
    return round_up(std::max<std::size_t>(frame_bytes, 1), 256);
  }

  [[nodiscard]] std::byte* at(std::uint32_t slot) const { return data + slot * stride; }
  [[nodiscard]] Bytes bytes() const { return {data, count * stride}; }
};

}  // namespace framecast::mcast
