#pragma once

#include <vector>

#include "engine/basics.hpp"
#include "framecast/framecast.hpp"

namespace framecast::cli {

/// Lets the CPU at payloads: in place where it can reach them, and through a copy where they are on a GPU.
class HostView {
 public:
  explicit HostView(Memory memory) : on_gpu_(memory.kind == Memory::Kind::cuda) {}

  /// Where to put the slot's next frame. Then call `commit`.
  Bytes open(Slot& slot) {
    if (!on_gpu_) return {slot.as<std::byte>(), slot.capacity()};
    copy_.resize(slot.capacity());
    return copy_;
  }

  void commit(Slot& slot, std::size_t bytes) const {
    if (on_gpu_) slot.write(ConstBytes(copy_).first(bytes));
  }

  /// Valid until the next call, and while the frame is held.
  ConstBytes read(const Frame& frame) {
    if (!on_gpu_) return {frame.as<std::byte>(), frame.size()};
    copy_.resize(frame.size());
    frame.read(copy_);
    return copy_;
  }

 private:
  bool on_gpu_;
  std::vector<std::byte> copy_;
};

}  // namespace framecast::cli
