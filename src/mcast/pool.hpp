#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "mcast/stager.hpp"

namespace framecast::mcast {

/// The memory that one subscriber's frames land in, whichever publisher sends them: equal blocks, and the
/// staging in front of them. Frames that wait for the program share one budget. Those that the program holds
/// are outside it, and the pool grows if they need that.
class Pool : Immovable {
 public:
  static constexpr std::size_t kBudgetBytes = 128U << 20U;

  /// At least `slots` frames may wait, however large they are.
  Pool(engine::Device& device, std::size_t frame_bytes, std::uint32_t slots,
       std::size_t budget_bytes = kBudgetBytes);

  Stager& stager() { return stager_; }

 private:
  friend class PoolShare;

  void join();
  /// Moves at least one free block to `blocks`, and at most `most`.
  void take(std::vector<std::byte*>& blocks, std::size_t most);
  /// Takes back all of `blocks` but the last `kept`.
  void give(std::vector<std::byte*>& blocks, std::size_t kept);
  void grow(std::size_t blocks);

  engine::Device& device_;
  const std::size_t stride_;
  const std::size_t slots_;
  const std::size_t budget_;
  std::atomic<std::size_t> shares_ = 0;
  std::atomic<std::size_t> waiting_ = 0;

  std::mutex growing_;  // Guards the next two. To allocate takes long, so frames do not need it.
  std::vector<engine::Buffer> chunks_;
  std::size_t blocks_ = 0;
  std::mutex mutex_;  // Guards the next.
  std::vector<std::byte*> free_;

  Stager stager_;  // Last, as its destruction waits for the copies into the blocks.
};

/// One connection's part of a pool. A slot has a block only from its frame's first packet until its release.
class PoolShare : Immovable {
 public:
  /// Blocks, to allocate what one more publisher needs. All else is for the I/O thread.
  explicit PoolShare(std::shared_ptr<Pool> pool);
  ~PoolShare();

  /// Gives the slot a block, if it has none.
  std::byte* place(SlotId slot) { return blocks_[slot] != nullptr ? blocks_[slot] : assign(slot); }
  [[nodiscard]] const std::byte* at(SlotId slot) const { return blocks_[slot]; }
  void release(SlotId slot);
  /// No copy will write its blocks again. Without this, no other connection ever gets those that have a slot.
  void quiesce() { quiet_ = true; }

  /// Says how many of its whole frames wait for the program.
  void set_waiting(std::size_t frames);
  /// How many more frames its publisher may send: an equal part of what is left of the budget. With none
  /// waiting that is at least one, so no publisher can starve another.
  [[nodiscard]] std::uint32_t room() const;
  /// Whether the budget is spent, and more than an equal part of it on this share.
  [[nodiscard]] bool crowds() const;

 private:
  std::byte* assign(SlotId slot);

  std::shared_ptr<Pool> pool_;
  std::vector<std::byte*> blocks_;  // By slot.
  std::size_t assigned_ = 0;
  std::size_t batch_;
  std::vector<std::byte*> spare_;  // Small blocks come and go in batches, which saves the pool's lock.
  std::size_t waiting_ = 0;
  bool quiet_ = false;
};

}  // namespace framecast::mcast
