#include "pipeline/window.hpp"

#include "engine/fail.hpp"
#include "framecast/core/limits.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::pipeline {

Window Window::allocate(engine::Device& device, std::size_t frame_bytes, std::size_t slots) {
  const std::size_t stride = mcast::SlotArray::stride_for(frame_bytes);
  const std::uint32_t count = slot_count(slots, frame_bytes);
  engine::Buffer memory = device.allocate(stride * count);
  const mcast::SlotArray array{memory.data(), stride, count};
  return {std::move(memory), array};
}

Window Window::adopt(engine::Device& device, std::size_t frame_bytes, std::size_t slots,
                     const AdoptedWindow& user) {
  using engine::fail;
  if (user.data == nullptr) fail(ErrorCode::invalid_argument, "the adopted window has a size but no address");
  const std::size_t stride = user.stride != 0 ? user.stride : std::max<std::size_t>(frame_bytes, 1);
  if (stride < frame_bytes) {
    fail(ErrorCode::invalid_argument, "the adopted window's stride, {} B, is less than a frame, {} B", stride,
         frame_bytes);
  }
  const std::size_t fitting = user.bytes / stride;
  if (fitting < std::max<std::size_t>(slots, 1)) {
    fail(ErrorCode::invalid_argument, "the adopted window's {} B cannot hold {} slots of {} B", user.bytes,
         std::max<std::size_t>(slots, 1), stride);
  }
  const mcast::SlotArray array{
      static_cast<std::byte*>(user.data), stride,
      slot_count(slots != 0 ? slots : std::min(fitting, limits::kSlots), frame_bytes)};
  device.check_adopted(array.bytes());
  return {{}, array};
}

}  // namespace framecast::pipeline
