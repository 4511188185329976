#pragma once

#include "engine/device.hpp"
#include "framecast/publisher.hpp"
#include "mcast/slot_array.hpp"

namespace framecast::pipeline {

/// Slots for frames, and the memory behind them unless that is the user's.
struct Window {
  engine::Buffer memory;
  mcast::SlotArray slots;

  /// For each, zero `slots` means the default.
  static Window allocate(engine::Device& device, std::size_t frame_bytes, std::size_t slots);
  static Window adopt(engine::Device& device, std::size_t frame_bytes, std::size_t slots,
                      const AdoptedWindow& user);
};

}  // namespace framecast::pipeline
