#include "pipeline/window.hpp"

#include "engine/fail.hpp"
#include "framecast/core/limits.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::pipeline {

namespace {

using engine::fail;

Window adopt_buffers(engine::Device& device, std::size_t frame_bytes, std::size_t slots,
                     const AdoptedWindow& user) {
  if (user.data != nullptr || user.bytes != 0 || (slots != 0 && slots != user.buffers.size())) {
    fail(ErrorCode::invalid_argument,
         "an adopted window of {} buffers takes no other address, size or slot count", user.buffers.size());
  }
  Window window{.slots = {.count = slot_count(user.buffers.size(), frame_bytes)}};
  for (void* buffer : user.buffers) {
    if (buffer == nullptr)
      fail(ErrorCode::invalid_argument, "adopted buffer {} is null", window.buffers.size());
    window.buffers.push_back(static_cast<std::byte*>(buffer));
    window.regions.emplace_back(window.buffers.back(), std::max<std::size_t>(frame_bytes, 1));
    device.check_adopted(window.regions.back());
  }
  std::ranges::sort(window.regions, {}, &Bytes::data);
  const auto overlap = [](Bytes one, Bytes next) {
    return std::less()(next.data(), one.data() + one.size());
  };
  if (std::ranges::adjacent_find(window.regions, overlap) != window.regions.end()) {
    fail(ErrorCode::invalid_argument, "two adopted buffers are less than a frame, {} B, apart", frame_bytes);
  }
  return window;
}

}  // namespace

Window Window::allocate(engine::Device& device, std::size_t frame_bytes, std::size_t slots, bool shared,
                        bool spare) {
  const std::size_t stride = mcast::SlotArray::stride_for(frame_bytes);
  const std::uint32_t count = slot_count(slots, frame_bytes);
  const std::size_t bytes = stride * (count + (spare ? 1 : 0));
  const std::size_t tail =
      spare && !device.cpu_accessible() ? mcast::local::WindowTail{nullptr, count}.bytes() : 0;
  engine::SharedBuffer memory =
      shared ? device.allocate_shared(bytes + tail) : engine::SharedBuffer{device.allocate(bytes), {}};
  const mcast::SlotArray array{memory.buffer.data(), stride, count};
  const int file = memory.file.get();
  return {std::move(memory),
          array,
          {},
          {Bytes(array.data, bytes)},
          file,
          spare,
          tail > 0 && file >= 0 ? array.data + bytes : nullptr};
}

Window Window::adopt(engine::Device& device, std::size_t frame_bytes, std::size_t slots,
                     const AdoptedWindow& user) {
  if (!user.buffers.empty()) return adopt_buffers(device, frame_bytes, slots, user);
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
  return {{}, array, {}, {array.bytes()}};
}

Window Window::lend() const {
  return {{}, slots, buffers, regions, file};
}

}  // namespace framecast::pipeline
