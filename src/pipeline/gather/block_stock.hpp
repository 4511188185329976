#pragma once

#include "engine/fork.hpp"
#include "engine/notifier.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::pipeline {

/// A gather's blocks. It lasts while any is held.
class BlockStock : Immovable, public engine::ForkStamp {
 public:
  /// By default, there are blocks for sources to be this far ahead, all together.
  static constexpr std::size_t kLeadBytes = 64U << 20U;

  struct Entry {
    std::byte* data;
    Bytes present;  ///< In host memory that copy queues can reach.
    std::uint64_t index = 0;
    std::uint64_t step = 1;
    std::size_t rows = 0;
  };

  /// `description` is a block's. Zero `count` means the default.
  BlockStock(std::shared_ptr<Runtime> runtime, Memory memory, Description description, std::size_t count);

  [[nodiscard]] engine::Device& device() const { return device_; }
  [[nodiscard]] const Description& description() const { return description_; }
  [[nodiscard]] std::size_t count() const { return entries_.size(); }
  [[nodiscard]] std::size_t depth() const { return description_.shape[0]; }
  [[nodiscard]] std::size_t columns() const { return description_.shape[1]; }
  [[nodiscard]] std::size_t cells() const { return depth() * columns(); }
  [[nodiscard]] std::size_t cell_bytes() const { return cell_bytes_; }
  /// For whoever has taken it, who may also change its `data` for a spare's.
  Entry& operator[](std::size_t id) { return entries_[id]; }
  /// The copy of a block's `present` that lies after its data.
  [[nodiscard]] std::byte* present_data(std::size_t id) const { return entries_[id].data + flags_offset_; }

  // The rest are thread-safe.

  /// Memory for one more block, which lasts as long as the stock.
  std::byte* allocate_spare();
  [[nodiscard]] std::vector<Bytes> regions() const;
  std::optional<std::size_t> take();
  /// It can be taken again once the work now on `stream` has finished.
  void give_back(std::size_t id, CudaStream stream) noexcept;
  /// Whether any has been given back that `take` has not given again.
  [[nodiscard]] bool any_returned();
  /// Rung by `give_back`, if `take` has last given nothing.
  [[nodiscard]] const engine::Notifier& returns() const { return returns_; }

 private:
  std::shared_ptr<Runtime> runtime_;  // Keeps the device.
  engine::Device& device_;
  Description description_;
  std::size_t cell_bytes_;
  std::size_t flags_offset_;
  std::size_t stride_;
  engine::Buffer flags_;
  std::vector<Entry> entries_;
  engine::Notifier returns_;

  mutable std::mutex mutex_;
  std::vector<engine::Buffer> memory_;
  std::unique_ptr<engine::Fences>
      fences_;  // By id. Destroyed before the memory, as that waits for the user's kernels.
  std::vector<std::size_t> returned_;
  bool wanted_ = false;
};

}  // namespace framecast::pipeline
