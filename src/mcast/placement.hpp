#pragma once

#include <vector>

#include "engine/device.hpp"
#include "mcast/slot_array.hpp"
#include "mcast/wire.hpp"

namespace framecast::mcast {

/// The bytes that a subscriber keeps of each frame.
struct Kept {
  std::size_t offset = 0;
  std::size_t bytes = UINT32_MAX;

  /// What is kept of so many from `first`.
  [[nodiscard]] Kept of(std::size_t first, std::size_t count) const {
    const std::size_t start = std::max(first, offset);
    return {start, std::max(std::min(first + count, offset + bytes), start) - start};
  }
  bool operator==(const Kept&) const = default;
};

/// Says where in the subscriber's memory one connection's frames land, whoever moves the bytes: the CPU, the
/// copy engine, the placement kernel or the card. This one has a fixed block for each slot, in memory of the
/// connection's own. A `PoolShare` has blocks of the subscriber's pool instead. It is for the I/O thread.
class Placement : Immovable {
 public:
  explicit Placement(const SlotArray& slots, Kept kept = {})
      : blocks_(slots.count), own_(slots.bytes()), kept_(kept) {
    for (SlotId slot = 0; slots.data != nullptr && slot < slots.count; ++slot) blocks_[slot] = slots.at(slot);
  }
  virtual ~Placement() = default;

  /// Gives the slot a block for this frame, if it has none. Throws if there is no memory for one. The result
  /// is where the frame's first byte would lie, but only what is `kept` may be touched.
  std::byte* place(SlotId slot, const FrameInfo& frame) {
    return (blocks_[slot] != nullptr ? blocks_[slot] : assign(slot, frame)) - kept_.offset;
  }
  /// The same, for what is kept of one payload. That may be nothing.
  engine::Move move(SlotId slot, const FrameInfo& frame, std::size_t offset, ConstBytes payload) {
    const std::size_t first = start_of(slot) + offset;
    const Kept part = kept_.of(first, payload.size());
    if (part.bytes == 0) return {};
    return {place(slot, frame) + part.offset, &payload[part.offset - first], part.bytes};
  }
  [[nodiscard]] Kept kept() const { return kept_; }
  virtual void release(SlotId /*slot*/) {}
  /// The allocations that blocks are cut from, so far.
  [[nodiscard]] virtual std::vector<Bytes> regions() const { return {own_}; }
  /// No more frames come, and no copy will write its blocks again.
  virtual void quiesce() {}

  /// Says how many of its whole frames wait for the program.
  virtual void set_waiting(std::size_t /*frames*/) {}
  /// How many more frames its publisher may send.
  [[nodiscard]] virtual std::uint32_t room() const { return Status::kAnyRoom; }
  /// Of each that is whole.
  virtual void on_frame(const FrameInfo& /*frame*/) {}
  /// How many may be on their way, waiting or held at once.
  [[nodiscard]] virtual std::size_t lead() const { return SIZE_MAX; }
  /// Whether its waiting frames take memory that other publishers need.
  [[nodiscard]] virtual bool crowds() const { return false; }

 protected:
  std::vector<std::byte*>& blocks() { return blocks_; }

 private:
  virtual std::byte* assign(SlotId slot, const FrameInfo& /*frame*/) { return blocks_[slot]; }
  /// Where in its frame the slot's payloads start.
  [[nodiscard]] virtual std::size_t start_of(SlotId /*slot*/) const { return 0; }

  std::vector<std::byte*> blocks_;  // By slot. Each starts with the first byte that is kept.
  Bytes own_;
  Kept kept_;
};

}  // namespace framecast::mcast
