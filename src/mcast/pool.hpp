#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "mcast/placement.hpp"
#include "mcast/reservations.hpp"
#include "mcast/stager.hpp"

namespace framecast::engine {
class Loop;
}

namespace framecast::mcast {

/// The memory that one subscriber's frames land in, whichever publisher sends them: equal blocks, and the
/// staging in front of them. Frames that wait for the program share one budget. Those that the program holds
/// are outside it, and the pool grows if they need that.
class Pool : Immovable {
 public:
  static constexpr std::size_t kBudgetBytes = 128U << 20U;

  /// At least `slots` frames may wait, however large they are. A block holds what is kept of one.
  Pool(engine::Device& device, std::size_t block_bytes, std::uint32_t slots,
       std::shared_ptr<Reservations> reservations = nullptr, std::size_t budget_bytes = kBudgetBytes);

  /// For the links that this loop runs. It blocks the first time.
  Stager& stager(const engine::Loop* loop);

 private:
  friend class PoolShare;

  void join();
  /// Moves at least one free block to `blocks`, and at most `most`.
  void take(std::vector<std::byte*>& blocks, std::size_t most);
  /// Takes back all of `blocks` but the last `kept`.
  void give(std::vector<std::byte*>& blocks, std::size_t kept);
  void grow(std::size_t blocks);
  [[nodiscard]] std::size_t shares() const { return std::max<std::size_t>(shares_, 1); }

  engine::Device& device_;
  const std::size_t stride_;
  const std::size_t slots_;
  const std::size_t budget_;
  const std::shared_ptr<Reservations> reservations_;
  std::atomic<std::size_t> shares_ = 0;  // Those that can still get frames.
  std::atomic<std::size_t> waiting_ = 0;

  std::mutex growing_;  // Guards the next two. To allocate takes long, so frames do not need it.
  std::vector<engine::Buffer> chunks_;
  std::size_t blocks_ = 0;
  std::mutex mutex_;  // Guards the next.
  std::vector<std::byte*> free_;

  std::mutex staging_;  // Guards the next.
  std::map<const engine::Loop*, Stager>
      stagers_;  // Last, as their destruction waits for the copies into the blocks.
};

/// One connection's part of a pool. A slot has a block only from its frame's first packet until its release.
class PoolShare final : public Placement {
 public:
  /// Blocks, to allocate what one more publisher needs.
  explicit PoolShare(std::shared_ptr<Pool> pool, Kept kept = {});
  ~PoolShare() override;

  void release(SlotId slot) override;
  [[nodiscard]] std::vector<Bytes> regions() const override;
  /// Without this, no other connection ever gets the blocks that have a slot.
  void quiesce() override;

  void set_waiting(std::size_t frames) override;
  /// An equal part of what is left of the budget. With none waiting that is at least one, so no publisher can
  /// starve another.
  [[nodiscard]] std::uint32_t room() const override;
  void on_frame(const FrameInfo& frame) override;
  /// The reservations' lead for each source that it has shown. That is at least two frames, so it can show
  /// more.
  [[nodiscard]] std::size_t lead() const override;
  /// That is when the budget is spent, and more than an equal part of it on this share.
  [[nodiscard]] bool crowds() const override;

 private:
  std::byte* assign(SlotId slot, const FrameInfo& frame) override;
  bool end_claim(SlotId slot);

  std::shared_ptr<Pool> pool_;
  std::vector<Reservations::Claim> claims_;    // By slot, if the pool has reservations.
  std::unordered_set<std::uint64_t> sources_;  // Those of its frames, likewise.
  std::size_t assigned_ = 0;
  std::size_t batch_;
  std::vector<std::byte*> spare_;  // Small blocks come and go in batches, which saves the pool's lock.
  std::vector<std::byte*> used_;   // In a GPU: released, and not yet given back.
  std::size_t waiting_ = 0;
  bool quiet_ = false;
};

}  // namespace framecast::mcast
