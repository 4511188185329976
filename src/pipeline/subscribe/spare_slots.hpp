#pragma once

#include "engine/device.hpp"
#include "mcast/transport_receiver.hpp"

namespace framecast::pipeline {

/// How many frames of this size a connection may set aside: about 64 MiB of them, but at least 64.
inline std::uint32_t spare_slots(std::size_t frame_bytes) {
  return static_cast<std::uint32_t>(
      std::clamp<std::size_t>((64U << 20U) / std::max<std::size_t>(frame_bytes, 1), 64, 1024));
}

/// Room for copies of frames, which lets their own slots go back to the publisher. Memory is taken as it is
/// needed, and kept.
class SpareSlots {
 public:
  explicit SpareSlots(std::uint32_t count) : slots_(count) {
    while (count > 0) free_.push_back(--count);
  }

  // These need the inbox's lock.

  [[nodiscard]] std::size_t used() const { return slots_.size() - free_.size(); }
  std::optional<std::uint32_t> take() {
    if (free_.empty()) return std::nullopt;
    const std::uint32_t number = free_.back();
    free_.pop_back();
    return number;
  }
  void give(std::uint32_t number) { free_.push_back(number); }

  /// Copies a frame to one that was taken. Blocks. For one thread at a time.
  void fill(std::uint32_t number, mcast::TransportReceiver::Arrival& frame, engine::Device& device,
            std::size_t largest) {
    constexpr std::size_t kChunkBytes = 1U << 20U;
    Slot& slot = slots_[number];
    const std::size_t stride = round_up(std::max<std::size_t>(largest, 1), mcast::kPayloadAlignment);
    if (slot.data == nullptr && unused_.empty())
      unused_ = chunks_.emplace_back(device.allocate(round_up(kChunkBytes, stride)))
                    .bytes()
                    .first(round_up(kChunkBytes, stride));
    if (slot.data == nullptr) slot.data = std::exchange(unused_, unused_.subspan(stride)).data();
    if (frame.info->bytes > 0) device.copy({slot.data, frame.payload, frame.info->bytes}, nullptr);
    slot.control.assign(frame.info->control.begin(), frame.info->control.end());
    slot.info = *frame.info;
    slot.info.control = slot.control;
    frame.payload = slot.data;
    frame.info = &slot.info;
  }

 private:
  struct Slot {
    std::byte* data = nullptr;
    mcast::FrameInfo info;
    std::vector<std::byte> control;
  };

  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_;
  std::vector<engine::Buffer> chunks_;
  Bytes unused_;  // Of the last.
};

}  // namespace framecast::pipeline
