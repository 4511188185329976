#include "mcast/local/view.hpp"

#include <cstring>
#include <thread>

#include "engine/fail.hpp"
#include "engine/shared_memory.hpp"

namespace framecast::mcast::local {

View::View(const ReceiverSetup& setup, const SlotDirectory::Head& head, std::uint32_t window_slots,
           const engine::Fd& file)
    : setup_(setup),
      copier_(setup.device),
      has_spare_(head.spares != 0),
      window_{nullptr, head.stride, window_slots + (has_spare_ ? 1 : 0)},
      tail_{nullptr, window_slots} {
  if (window_.stride < std::max<std::size_t>(setup.frame_bytes, 1) ||
      window_.stride > 2 * limits::kFrameBytes || window_.stride % kPayloadAlignment != 0) {
    engine::fail(ErrorCode::conflict, "the publisher's slots of {} B do not suit its frames", window_.stride);
  }
  engine::Device& device = *setup.device;
  const std::string home(head.home.data(), strnlen(head.home.data(), head.home.size()));
  const std::size_t bytes = window_.stride * window_.count;
  const char* obstacle = nullptr;
  if (home.empty()) {
    mapping_ = engine::map_shared_host(file, bytes, engine::Access::read);
    pinning_ = device.pin_for_reading(mapping_.bytes());
    if (!pinning_) obstacle = "the GPU cannot pin read-only memory";
    if (!device.cpu_accessible()) obstacle = "the window is in host memory";
  } else {
    if (device.cpu_accessible()) copier_ = &gpu_of(home, head.gpu);
    const bool has_tail = (head.traits & SlotDirectory::kHasTail) != 0;
    mapping_ = copier_->map_shared(file, bytes + (has_tail ? tail_.bytes() : 0));
    if (has_tail) tail_.data = mapping_.data() + bytes;
    const bool side_by_side = copier_->under_mps() && (head.traits & SlotDirectory::kUnderMps) != 0;
    time_sliced_ = home == device.home() && !setup.same_process && !side_by_side;
    if (home != device.home())
      obstacle = device.cpu_accessible() ? "the window is on a GPU" : "the window is on another GPU";
  }
  if (obstacle == nullptr && setup.slots.data != nullptr) obstacle = "frames are to be shared again";
  if (obstacle == nullptr && setup.writable) obstacle = "frames are to be writable";
  window_.data = mapping_.data();
  in_place_ = obstacle == nullptr;
  path_ = {.transport = Transport::local,
           .copies = in_place_ ? 0U : 1U,
           .why = in_place_ ? "the publisher's window is mapped" : fmt::format("one copy, as {}", obstacle)};
  if (head.mirrored != 0)
    path_.why += "; the publisher copies each frame, as its own buffers cannot be shared";
  if (!in_place_) prepare_copies();
}

engine::Device& View::gpu_of(const std::string& home, int hint) const {
  engine::Device& gpu = setup_.open_device(Memory::cuda(engine::find_gpu(home).value_or(hint)));
  if (gpu.home() != home) engine::fail(ErrorCode::unavailable, "this process cannot see the publisher's GPU");
  return gpu;
}

void View::prepare_copies() {
  if (queue_) return;
  if (setup_.slots.data == nullptr) {
    setup_.slots.stride = SlotArray::stride_for(setup_.frame_bytes);
    const std::size_t bytes = setup_.slots.stride * setup_.slots.count;
    // The driver would copy twice into memory that is not pinned.
    own_memory_ = copier_ == setup_.device ? copier_->allocate(bytes) : copier_->allocate_staging(bytes);
    setup_.slots.data = own_memory_.data();
  }
  queue_ = copier_->copy_queue(engine::Device::Route::across_bus);
}

const std::byte* View::copy(std::uint32_t place, SlotId id, std::size_t bytes) {
  prepare_copies();
  const engine::Move move{setup_.slots.at(id), payload(place), bytes};
  if (bytes == 0) return move.to;
  queue_->submit({&move, 1});
  for (++copies_; queue_->finished() < copies_;) std::this_thread::yield();
  return move.to;
}

}  // namespace framecast::mcast::local
