#include "pipeline/gather/block_stock.hpp"

#include "engine/log.hpp"

namespace framecast::pipeline {
namespace {

constexpr std::size_t kBlockAlignment = 256;
constexpr std::size_t kMaxLeadBlocks = 1024;

}  // namespace

BlockStock::BlockStock(std::shared_ptr<Runtime> runtime, Memory memory, Description description,
                       std::size_t count)
    : runtime_(std::move(runtime)),
      device_(runtime_->device(memory)),
      description_(std::move(description)),
      cell_bytes_(description_.frame_bytes / cells()),
      flags_offset_(round_up(description_.frame_bytes, kBlockAlignment)),
      stride_(flags_offset_ + round_up(cells(), kBlockAlignment)) {
  // Beside those for sources that are ahead, one is being given and the program holds one.
  if (count == 0) count = std::clamp(divide_up(kLeadBytes, stride_), std::size_t{2}, kMaxLeadBlocks) + 2;
  std::byte* data = memory_.emplace_back(device_.allocate(count * stride_)).data();
  flags_ = device_.allocate_staging(count * cells());
  fences_ = device_.fences(count);
  for (std::size_t id = 0; id < count; ++id) {
    entries_.push_back({data + id * stride_, flags_.bytes().subspan(id * cells(), cells())});
    returned_.push_back(count - 1 - id);
  }
}

std::byte* BlockStock::allocate_spare() {
  engine::Buffer spare = device_.allocate(stride_);
  const std::lock_guard lock(mutex_);
  return memory_.emplace_back(std::move(spare)).data();
}

std::vector<Bytes> BlockStock::regions() const {
  const std::lock_guard lock(mutex_);
  std::vector<Bytes> regions(memory_.size());
  std::ranges::transform(memory_, regions.begin(), &engine::Buffer::bytes);
  return regions;
}

// The one that came back last is the likeliest to be in a cache.
std::optional<std::size_t> BlockStock::take() {
  const std::lock_guard lock(mutex_);
  const auto free =
      std::find_if(returned_.rbegin(), returned_.rend(), [&](std::size_t id) { return fences_->passed(id); });
  wanted_ = free == returned_.rend();
  if (wanted_) return std::nullopt;
  const std::size_t id = *free;
  returned_.erase(std::prev(free.base()));
  return id;
}

void BlockStock::give_back(std::size_t id, CudaStream stream) noexcept try {
  const std::lock_guard lock(mutex_);
  if (!device_.idle(stream)) device_.record(*fences_, id, stream);
  returned_.push_back(id);
  if (std::exchange(wanted_, false)) returns_.notify();
} catch (const std::exception& error) {
  engine::log_warning(std::string("a gather's block is not used again: ") + error.what());
}

bool BlockStock::any_returned() {
  const std::lock_guard lock(mutex_);
  return !returned_.empty();
}

}  // namespace framecast::pipeline
