#pragma once

#include <vector>

#include "mcast/slot_array.hpp"
#include "mcast/wire.hpp"

namespace framecast::mcast {

/// Says where in the subscriber's memory one connection's frames land, whoever moves the bytes: the CPU, the
/// copy engine, the placement kernel or the card. This one has a fixed block for each slot, in memory of the
/// connection's own. A `PoolShare` has blocks of the subscriber's pool instead. It is for the I/O thread.
class Placement : Immovable {
 public:
  explicit Placement(const SlotArray& slots) : blocks_(slots.count), own_(slots.bytes()) {
    for (SlotId slot = 0; slots.data != nullptr && slot < slots.count; ++slot) blocks_[slot] = slots.at(slot);
  }
  virtual ~Placement() = default;

  /// Gives the slot a block, if it has none. Throws if there is no memory for one.
  std::byte* place(SlotId slot) { return blocks_[slot] != nullptr ? blocks_[slot] : assign(slot); }
  virtual void release(SlotId /*slot*/) {}
  /// The allocations that blocks are cut from, so far.
  [[nodiscard]] virtual std::vector<Bytes> regions() const { return {own_}; }
  /// No more frames come, and no copy will write its blocks again.
  virtual void quiesce() {}

  /// Says how many of its whole frames wait for the program.
  virtual void set_waiting(std::size_t /*frames*/) {}
  /// How many more frames its publisher may send.
  [[nodiscard]] virtual std::uint32_t room() const { return Status::kAnyRoom; }
  /// Whether its waiting frames take memory that other publishers need.
  [[nodiscard]] virtual bool crowds() const { return false; }

 protected:
  std::vector<std::byte*>& blocks() { return blocks_; }

 private:
  virtual std::byte* assign(SlotId slot) { return blocks_[slot]; }

  std::vector<std::byte*> blocks_;  // By slot.
  Bytes own_;
};

}  // namespace framecast::mcast
