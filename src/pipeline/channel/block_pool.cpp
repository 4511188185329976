#include "pipeline/channel/block_pool.hpp"

#include <bit>

#include "framecast/core/limits.hpp"

namespace framecast::pipeline {
namespace {

constexpr std::size_t kSmallestBlock = 4096;
constexpr std::size_t kMostIdleBlocks = 256;

// Four sizes to each doubling, so that at most a fifth of a large block is unused.
std::size_t block_bytes(std::size_t bytes) {
  return round_up(bytes, std::max(kSmallestBlock, std::bit_floor(bytes) / 4));
}

}  // namespace

std::shared_ptr<Block> BlockPool::take(std::size_t bytes) {
  const std::size_t size = block_bytes(bytes);
  std::unique_ptr<Block> block;
  {
    const std::lock_guard lock(mutex_);
    const auto found =
        std::ranges::find(idle_, size, [](const auto& idle) { return idle->memory.bytes().size(); });
    if (found != idle_.end()) {
      block = std::move(*found);
      idle_.erase(found);
      idle_bytes_ -= size;
    }
  }
  try {
    if (!block) block = std::make_unique<Block>(Block{device_.allocate(size)});
  } catch (const Error&) {
    trim();
    block = std::make_unique<Block>(Block{device_.allocate(size)});
  }
  return {block.release(), [pool = weak_from_this()](Block* used) {
            std::unique_ptr<Block> owner(used);
            if (const std::shared_ptr<BlockPool> alive = pool.lock()) alive->give_back(std::move(owner));
          }};
}

void BlockPool::give_back(std::unique_ptr<Block> block) {
  const std::lock_guard lock(mutex_);
  idle_bytes_ += block->memory.bytes().size();
  idle_.push_front(std::move(block));
  for (; idle_bytes_ > limits::kMessageBytes || idle_.size() > kMostIdleBlocks; idle_.pop_back())
    idle_bytes_ -= idle_.back()->memory.bytes().size();
}

void BlockPool::trim() {
  const std::lock_guard lock(mutex_);
  idle_.clear();
  idle_bytes_ = 0;
}

}  // namespace framecast::pipeline
