#pragma once

#include <thread>

#include "engine/fail.hpp"
#include "engine/host_device.hpp"
#include "mcast/delivery/slot_table.hpp"
#include "mcast/slot_array.hpp"

namespace framecast::mcast::local {

/// A copy, which other processes can map, of a window that they cannot. Slots have the same numbers in both,
/// and it has a spare place after them.
class Mirror {
 public:
  Mirror(engine::Device& device, std::size_t frame_bytes, std::uint32_t slots)
      : slots_{nullptr, SlotArray::stride_for(frame_bytes), slots + 1},
        memory_(device.cpu_accessible() ? engine::HostDevice().allocate_shared(slots_.count * slots_.stride)
                                        : device.allocate_shared(slots_.count * slots_.stride)),
        queue_(device.copy_queue(engine::Device::Route::across_bus)) {
    if (!memory_.file) engine::fail(ErrorCode::unavailable, "the publisher's GPU cannot share memory");
    slots_.data = memory_.buffer.data();
  }

  [[nodiscard]] int file() const { return memory_.file.get(); }
  /// From now on, this slot's frames go to the spare place.
  void move(SlotId slot) { moved_ = slot; }

  /// Starts the frame's copy. Call it again, with the same frame, until it returns true.
  bool copy(const OutFrame& frame) {
    if (!busy_) submit(frame);
    busy_ = queue_->finished() < submitted_;
    return !busy_;
  }

  /// Blocks.
  void copy_now(const OutFrame& frame) {
    submit(frame);
    while (queue_->finished() < submitted_) std::this_thread::yield();
  }

 private:
  void submit(const OutFrame& frame) {
    if (frame.info.bytes == 0) return;
    const engine::Move move{slots_.at(frame.slot == moved_ ? slots_.count - 1 : frame.slot), frame.payload,
                            frame.info.bytes};
    queue_->submit({&move, 1});
    ++submitted_;
  }

  SlotArray slots_;
  engine::SharedBuffer memory_;
  std::unique_ptr<engine::CopyQueue> queue_;
  std::uint64_t submitted_ = 0;
  std::optional<SlotId> moved_;
  bool busy_ = false;
};

}  // namespace framecast::mcast::local
