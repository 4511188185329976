#pragma once

#include "engine/device.hpp"
#include "framecast/publisher.hpp"
#include "mcast/local/signal_table.hpp"
#include "mcast/slot_array.hpp"

namespace framecast::pipeline {

/// Slots for frames, and the memory behind them unless that is someone else's.
struct Window {
  engine::SharedBuffer memory{};
  mcast::SlotArray slots{};           ///< With separate buffers, only the count.
  std::vector<std::byte*> buffers{};  ///< By slot, if they are separate.
  std::vector<Bytes> regions{};       ///< All of it, in order of address.
  int file = -1;                      ///< What another process maps it from, if it can.
  bool spare = false;                 ///< It has a place for one more frame, after the last slot.
  std::byte* tail = nullptr;  ///< A `WindowTail`, after that place, if it is on a GPU and can be shared.

  /// For each, zero `slots` means the default.
  static Window allocate(engine::Device& device, std::size_t frame_bytes, std::size_t slots, bool shared,
                         bool spare = false);
  static Window adopt(engine::Device& device, std::size_t frame_bytes, std::size_t slots,
                      const AdoptedWindow& user);

  /// The same slots, for as long as this window lives.
  [[nodiscard]] Window lend() const;
  [[nodiscard]] std::byte* at(std::uint32_t slot) const {
    return buffers.empty() ? slots.at(slot) : buffers[slot];
  }
};

}  // namespace framecast::pipeline
