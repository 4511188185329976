#pragma once

#include <deque>

#include "engine/copy_batcher.hpp"
#include "pipeline/gather/block_stock.hpp"

namespace framecast::pipeline {

/// Copies frames into a stock's blocks, zeroes what is absent, and gives each block once its copies are done.
class BlockFiller : Immovable {
 public:
  using Ticket = engine::CopyBatcher::Ticket;

  explicit BlockFiller(std::shared_ptr<BlockStock> stock)
      : stock_(std::move(stock)),
        columns_(stock_->description().shape[1]),
        cell_bytes_(stock_->description().frame_bytes / stock_->description().shape[0] / columns_),
        zeros_(stock_->device().allocate(cell_bytes_)),
        frames_(stock_->device().copy_queue(engine::Device::Route::within_device), kBatch),
        flags_(stock_->device().copy_queue(engine::Device::Route::across_bus), kBatch) {
    const std::vector<std::byte> zeros(cell_bytes_);
    stock_->device().copy({zeros_.data(), zeros.data(), cell_bytes_}, nullptr);
  }

  [[nodiscard]] const std::shared_ptr<BlockStock>& stock() const { return stock_; }

  bool open() {
    const std::optional<std::size_t> id = stock_->take();
    if (!id) return false;
    std::ranges::fill((*stock_)[*id].present, std::byte());
    open_.push_back(*id);
    return true;
  }

  /// `from` must hold until `reached` says so of the result.
  Ticket place(std::size_t column, std::size_t block, std::size_t row, const std::byte* from) {
    const BlockStock::Entry& entry = (*stock_)[open_[block]];
    const std::size_t cell = row * columns_ + column;
    entry.present[cell] = std::byte(1);
    frames_.add({entry.data + cell * cell_bytes_, from, cell_bytes_});
    return frames_.ticket();
  }

  /// Returns how many frames of its rows are absent.
  std::size_t close(std::uint64_t index, std::uint64_t step, std::size_t rows) {
    const std::size_t id = open_.front();
    open_.pop_front();
    BlockStock::Entry& entry = (*stock_)[id];
    entry = {entry.data, entry.present, index, step, rows};
    std::size_t absent = 0;
    for (std::size_t cell = 0; cell < entry.present.size(); ++cell) {
      if (entry.present[cell] != std::byte()) continue;
      frames_.add({entry.data + cell * cell_bytes_, zeros_.data(), cell_bytes_});
      absent += cell < rows * columns_ ? 1 : 0;
    }
    flags_.add({stock_->present_data(id), entry.present.data(), entry.present.size()});
    closed_.push_back({id, frames_.ticket(), flags_.ticket()});
    return absent;
  }

  /// Starts the copies that were added, and learns which are done.
  void poll() {
    for (engine::CopyBatcher* batcher : {&frames_, &flags_}) {
      batcher->flush();
      batcher->poll();
    }
  }
  [[nodiscard]] bool reached(Ticket ticket) const { return frames_.reached(ticket); }
  [[nodiscard]] bool busy() const { return frames_.busy() || flags_.busy(); }
  [[nodiscard]] bool any_open() const { return !open_.empty(); }
  [[nodiscard]] bool any_closed() const { return !closed_.empty(); }

  std::optional<std::size_t> pop() {
    if (closed_.empty() || !frames_.reached(closed_.front().frames) || !flags_.reached(closed_.front().flags))
      return std::nullopt;
    const std::size_t id = closed_.front().id;
    closed_.pop_front();
    return id;
  }

 private:
  static constexpr std::size_t kBatch = 1024;

  struct Closed {
    std::size_t id;
    Ticket frames;
    Ticket flags;
  };

  std::shared_ptr<BlockStock> stock_;
  std::size_t columns_;
  std::size_t cell_bytes_;
  engine::Buffer zeros_;
  std::deque<std::size_t> open_;
  std::deque<Closed> closed_;
  engine::CopyBatcher frames_;  // These two last, as their destruction waits for their copies.
  engine::CopyBatcher flags_;
};

}  // namespace framecast::pipeline
