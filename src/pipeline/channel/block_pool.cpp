#include "pipeline/channel/block_pool.hpp"

#include <bit>

#include "framecast/core/limits.hpp"

#include "engine/fork.hpp"

namespace framecast::pipeline {
namespace {

constexpr std::size_t kSmallestBlock = 4096;
constexpr std::size_t kGpuPage = 2U << 20U;  // Each block takes whole ones.

struct Pools {
  std::mutex mutex;
  std::set<BlockPool*> all;
};

Pools& pools() {
  return engine::of_process<Pools>();
}

// Four sizes to each doubling, so that at most a fifth of a large block is unused.
std::size_t block_bytes(std::size_t bytes) {
  return round_up(bytes, std::max(kSmallestBlock, std::bit_floor(bytes) / 4));
}

std::size_t footprint(const Block& block) {
  return round_up(block.memory.bytes().size(), kGpuPage);
}

}  // namespace

BlockPool::BlockPool(engine::Device& device) : device_(device) {
  const std::lock_guard lock(pools().mutex);
  pools().all.insert(this);
}

BlockPool::~BlockPool() {
  const std::lock_guard lock(pools().mutex);
  pools().all.erase(this);
}

std::shared_ptr<Block> BlockPool::take(std::size_t bytes) {
  const std::size_t size = block_bytes(bytes);
  std::unique_ptr<Block> block;
  std::unique_lock lock(mutex_);
  const auto found =
      std::ranges::find(idle_, size, [](const auto& idle) { return idle->memory.bytes().size(); });
  if (found != idle_.end()) {
    block = std::move(*found);
    idle_.erase(found);
    idle_bytes_ -= footprint(*block);
  } else {
    lock.unlock();
    try {
      block = std::make_unique<Block>(Block{device_.allocate(size)});
    } catch (const Error&) {
      trim_all();
      block = std::make_unique<Block>(Block{device_.allocate(size)});
    }
    lock.lock();
  }
  taken_.insert(block.get());
  lock.unlock();
  return {block.release(), [pool = weak_from_this()](Block* used) {
            std::unique_ptr<Block> owner(used);
            if (const std::shared_ptr<BlockPool> alive = pool.lock()) alive->give_back(std::move(owner));
          }};
}

void BlockPool::give_back(std::unique_ptr<Block> block) {
  const std::lock_guard lock(mutex_);
  taken_.erase(block.get());
  idle_bytes_ += footprint(*block);
  idle_.push_front(std::move(block));
  for (; idle_bytes_ > limits::kMessageBytes; idle_.pop_back()) idle_bytes_ -= footprint(*idle_.back());
}

void BlockPool::trim() {
  const std::lock_guard lock(mutex_);
  idle_.clear();
  idle_bytes_ = 0;
}

void BlockPool::trim_all() {
  const std::lock_guard lock(pools().mutex);
  for (BlockPool* pool : pools().all) pool->trim();
}

void BlockPool::make_room_in_bar(std::initializer_list<const Block*> busy) {
  trim_all();
  const std::lock_guard lock(mutex_);
  for (Block* block : taken_) {
    if (std::ranges::count(busy, block) == 0) block->deregister();
  }
}

}  // namespace framecast::pipeline
