#include "mcast/pool.hpp"

#include "mcast/link.hpp"

namespace framecast::mcast {
namespace {

constexpr std::size_t kGrowthBytes = 16U << 20U;
constexpr std::size_t kBatchBytes = 128U << 10U;
// Frames of this size would only push everything else out of the core's cache.
constexpr std::size_t kUncachedBytes = 1U << 20U;
// Reserved places are not used again as soon as blocks are, so they are in no cache to begin with.
constexpr std::size_t kUncachedCellBytes = 4096;

}  // namespace

Pool::Pool(engine::Device& device, std::size_t block_bytes, std::uint32_t slots,
           std::shared_ptr<Reservations> reservations, std::size_t budget_bytes)
    : device_(device),
      stride_(SlotArray::stride_for(block_bytes)),
      slots_(slots),
      budget_(std::max(budget_bytes / stride_, slots_)),
      reservations_(std::move(reservations)) {}

Stager& Pool::stager(const engine::Loop* loop) {
  const std::lock_guard lock(staging_);
  return stagers_.try_emplace(loop, device_, stride_ >= (reservations_ ? kUncachedCellBytes : kUncachedBytes))
      .first->second;
}

// It takes the budget now, and a block for each further publisher's oldest frame, so that a lack of memory
// usually shows when a publisher is joined. If the pool cannot grow later, that connection fails.
void Pool::join() {
  const std::lock_guard lock(growing_);
  const std::size_t shares = shares_ + 1;
  const std::size_t wanted = std::min(shares * slots_, budget_ + shares - 1);
  // A GPU rounds each allocation up to 2 MiB.
  if (wanted > blocks_) grow(std::max(wanted - blocks_, std::min(slots_, (2U << 20U) / stride_)));
  ++shares_;
}

void Pool::grow(std::size_t blocks) {
  std::byte* first = chunks_.emplace_back(device_.allocate(blocks * stride_)).data();
  blocks_ += blocks;
  const std::lock_guard lock(mutex_);
  if (free_.capacity() < blocks_) free_.reserve(std::max(blocks_, 2 * free_.capacity()));
  while (blocks > 0) free_.push_back(first + --blocks * stride_);
}

void Pool::take(std::vector<std::byte*>& blocks, std::size_t most) {
  std::unique_lock lock(mutex_);
  while (free_.empty()) {
    lock.unlock();
    const std::lock_guard growing(growing_);
    grow(std::clamp<std::size_t>(kGrowthBytes / stride_, 1, slots_));
    lock.lock();
  }
  const auto first = free_.end() - static_cast<std::ptrdiff_t>(std::min(most, free_.size()));
  blocks.insert(blocks.end(), first, free_.end());
  free_.erase(first, free_.end());
}

void Pool::give(std::vector<std::byte*>& blocks, std::size_t kept) {
  const auto end = blocks.end() - static_cast<std::ptrdiff_t>(kept);
  const std::lock_guard lock(mutex_);
  free_.insert(free_.end(), blocks.begin(), end);
  blocks.erase(blocks.begin(), end);
}

PoolShare::PoolShare(std::shared_ptr<Pool> pool, Kept kept)
    : Placement({.count = static_cast<std::uint32_t>(pool->slots_)}, kept),
      pool_(std::move(pool)),
      claims_(pool_->reservations_ ? pool_->slots_ : 0),
      batch_(kBatchBytes / pool_->stride_) {
  spare_.reserve(2 * batch_ + 1);
  used_.reserve(batch_ + 1);
  pool_->join();
}

PoolShare::~PoolShare() {
  set_waiting(0);
  if (!quiet_) --pool_->shares_;
  pool_->give(spare_, 0);
  pool_->give(used_, 0);
  if (!quiet_) return;
  for (SlotId slot = 0; slot < claims_.size(); ++slot) end_claim(slot);
  std::erase(blocks(), nullptr);
  pool_->give(blocks(), 0);
}

std::byte* PoolShare::assign(SlotId slot, const FrameInfo& frame) {
  if (const auto claim = claims_.empty()
                             ? std::nullopt
                             : pool_->reservations_->claim(frame, kept().of(0, frame.bytes).bytes)) {
    claims_[slot] = *claim;
    return blocks()[slot] = claim->place;
  }
  if (spare_.empty()) {
    spare_.assign(used_.rbegin(), used_.rend());
    used_.clear();
  }
  if (spare_.empty()) pool_->take(spare_, std::clamp<std::size_t>(batch_, 1, blocks().size() - assigned_));
  blocks()[slot] = spare_.back();
  spare_.pop_back();
  ++assigned_;
  return blocks()[slot];
}

bool PoolShare::end_claim(SlotId slot) {
  if (claims_.empty() || claims_[slot].place == nullptr) return false;
  std::exchange(claims_[slot], {}).end();
  blocks()[slot] = nullptr;
  return true;
}

void PoolShare::release(SlotId slot) {
  if (blocks()[slot] == nullptr || end_claim(slot)) return;
  --assigned_;
  if (pool_->device_.cpu_accessible()) {
    spare_.push_back(std::exchange(blocks()[slot], nullptr));  // It is in the cache, so it goes first.
    if (spare_.size() > 2 * batch_) pool_->give(spare_, batch_);
    return;
  }
  // These keep their order, so that frames which follow each other still cross the bus as one copy.
  used_.push_back(std::exchange(blocks()[slot], nullptr));
  if (used_.size() < batch_) return;
  std::ranges::reverse(used_);
  pool_->give(used_, 0);
}

std::vector<Bytes> PoolShare::regions() const {
  const std::lock_guard lock(pool_->growing_);
  std::vector<Bytes> regions;
  regions.reserve(pool_->chunks_.size());
  for (const engine::Buffer& chunk : pool_->chunks_) regions.push_back(chunk.bytes());
  if (pool_->reservations_) std::ranges::copy(pool_->reservations_->regions(), std::back_inserter(regions));
  return regions;
}

void PoolShare::quiesce() {
  if (!std::exchange(quiet_, true)) --pool_->shares_;
}

void PoolShare::set_waiting(std::size_t frames) {
  if (frames != waiting_) pool_->waiting_ += frames - std::exchange(waiting_, frames);
}

std::uint32_t PoolShare::room() const {
  const std::size_t left = pool_->budget_ - std::min(pool_->budget_, pool_->waiting_.load());
  return static_cast<std::uint32_t>(std::max<std::size_t>(left / pool_->shares(), waiting_ == 0 ? 1 : 0));
}

void PoolShare::on_frame(const FrameInfo& frame) {
  if (sources_.size() < claims_.size()) sources_.insert(frame.source);
}

std::size_t PoolShare::lead() const {
  if (claims_.empty()) return SIZE_MAX;
  const std::size_t each =
      std::clamp<std::size_t>(pool_->reservations_->lead_bytes() / pool_->stride_, 2, UINT32_MAX);
  return each * std::max<std::size_t>(sources_.size(), 1);
}

bool PoolShare::crowds() const {
  return pool_->waiting_ >= pool_->budget_ && waiting_ > 0 && waiting_ >= pool_->budget_ / pool_->shares();
}

std::shared_ptr<Placement> make_placement(const LinkSetup& setup) {
  if (setup.placement) return setup.placement;
  return setup.pooled() ? std::make_shared<PoolShare>(setup.pool, setup.kept)
                        : std::make_shared<Placement>(setup.slots);
}

}  // namespace framecast::mcast
