#include "pipeline/gather/block_filler.hpp"

#include <thread>

namespace framecast::pipeline {
namespace {

constexpr std::size_t kMovesAtOnce = 1024;

}  // namespace

BlockFiller::BlockFiller(std::shared_ptr<BlockStock> stock, std::shared_ptr<CellOffers> offers)
    : stock_(std::move(stock)),
      offers_(std::move(offers)),
      cell_bytes_(stock_->cell_bytes()),
      zeros_(stock_->device().allocate(cell_bytes_)),
      frames_(stock_->device().copy_queue(engine::Device::Route::within_device), kMovesAtOnce),
      flags_(stock_->device().copy_queue(engine::Device::Route::across_bus), kMovesAtOnce) {
  const std::vector<std::byte> zeros(cell_bytes_);
  stock_->device().copy({zeros_.data(), zeros.data(), cell_bytes_}, nullptr);
  offers_->start(stock_);
}

// Each block that is offered may have to move, so this keeps the spares to as many as the blocks.
bool BlockFiller::take_block() {
  const std::optional<std::size_t> id = stock_->take();
  if (!id) return false;
  const BlockStock::Entry& entry = (*stock_)[*id];
  std::ranges::fill(entry.present, std::byte());
  reclaim_vacated();
  const bool offered = offers_->wanted() && vacated_.size() + coming_.size() < stock_->count();
  offers_->push(offered ? entry.data : nullptr);
  coming_.push_back(*id);
  return true;
}

bool BlockFiller::offer(std::uint64_t index, std::uint64_t step) {
  offers_->aim(index, step);
  bool any = false;
  while (offers_->wanted() && take_block()) any = true;
  return any;
}

bool BlockFiller::open() {
  if (open_ == coming_.size() && !take_block()) return false;
  ++open_;
  return true;
}

std::optional<BlockFiller::Ticket> BlockFiller::place(std::size_t column, std::size_t position,
                                                      std::size_t row, const std::byte* from) {
  const BlockStock::Entry& entry = (*stock_)[coming_[position]];
  const std::size_t cell = row * stock_->columns() + column;
  const bool landed = from == entry.data + cell * cell_bytes_;
  if (landed) {
    offers_->settle(position, cell);
  } else {
    if (!offers_->shut(position, cell)) withdraw(position);
    frames_.add({entry.data + cell * cell_bytes_, from, cell_bytes_});
  }
  entry.present[cell] = std::byte(1);
  return landed ? std::nullopt : std::optional(frames_.ticket());
}

// A source that has stopped within a frame must not hold the block up, and may write its cell at any later
// time. So the block moves to other memory.
void BlockFiller::withdraw(std::size_t position) {
  offers_->withdraw(position);
  BlockStock::Entry& entry = (*stock_)[coming_[position]];
  if (!offers_->has_claims(entry.data)) return;
  for (const Ticket written = frames_.ticket(); !frames_.reached(written); std::this_thread::yield()) poll();
  std::byte* left = std::exchange(entry.data, spare_memory());
  for (std::size_t cell = 0; cell < entry.present.size(); ++cell) {
    if (entry.present[cell] != std::byte())
      frames_.add({entry.data + cell * cell_bytes_, left + cell * cell_bytes_, cell_bytes_});
  }
  vacated_.push_back({left, frames_.ticket()});
}

std::byte* BlockFiller::spare_memory() {
  reclaim_vacated();
  if (spares_.empty()) return stock_->allocate_spare();
  std::byte* spare = spares_.back();
  spares_.pop_back();
  return spare;
}

void BlockFiller::reclaim_vacated() {
  std::erase_if(vacated_, [&](const Vacated& one) {
    const bool unused = frames_.reached(one.read_until) && !offers_->has_claims(one.memory);
    if (unused) spares_.push_back(one.memory);
    return unused;
  });
}

std::size_t BlockFiller::close(std::uint64_t index, std::uint64_t step, std::size_t rows) {
  withdraw(0);
  offers_->pop();
  const std::size_t id = coming_.front();
  coming_.pop_front();
  --open_;
  BlockStock::Entry& entry = (*stock_)[id];
  entry = {entry.data, entry.present, index, step, rows};
  std::size_t absent = 0;
  for (std::size_t cell = 0; cell < entry.present.size(); ++cell) {
    if (entry.present[cell] != std::byte()) continue;
    frames_.add({entry.data + cell * cell_bytes_, zeros_.data(), cell_bytes_});
    absent += cell < rows * stock_->columns() ? 1 : 0;
  }
  flags_.add({stock_->present_data(id), entry.present.data(), entry.present.size()});
  closed_.push_back({id, frames_.ticket(), flags_.ticket()});
  return absent;
}

void BlockFiller::poll() {
  for (engine::CopyBatcher* batcher : {&frames_, &flags_}) {
    batcher->flush();
    batcher->poll();
  }
}

std::optional<std::size_t> BlockFiller::pop() {
  if (closed_.empty() || !frames_.reached(closed_.front().frames) || !flags_.reached(closed_.front().flags))
    return std::nullopt;
  const std::size_t id = closed_.front().id;
  closed_.pop_front();
  return id;
}

}  // namespace framecast::pipeline
