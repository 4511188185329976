#pragma once

#include "engine/copy_batcher.hpp"
#include "pipeline/gather/cell_offers.hpp"

namespace framecast::pipeline {

/// Fills a stock's blocks. It offers them ahead, copies the frames that have landed elsewhere, zeroes what is
/// absent, and gives each block once its copies are done. A `position` counts from the oldest open block.
class BlockFiller : Immovable {
 public:
  using Ticket = engine::CopyBatcher::Ticket;

  BlockFiller(std::shared_ptr<BlockStock> stock, std::shared_ptr<CellOffers> offers);

  [[nodiscard]] const std::shared_ptr<BlockStock>& stock() const { return stock_; }

  /// Offers each free block, and returns whether there was any. The oldest that is not closed is expected to
  /// start at this index.
  bool offer(std::uint64_t index, std::uint64_t step);
  bool open();
  /// Nothing if the frame lies in its cell already. Otherwise `from` must hold until the result is `reached`.
  std::optional<Ticket> place(std::size_t column, std::size_t position, std::size_t row,
                              const std::byte* from);
  /// Returns how many frames of its rows are absent.
  std::size_t close(std::uint64_t index, std::uint64_t step, std::size_t rows);

  /// Starts the copies that were added, and learns which are done.
  void poll();
  [[nodiscard]] bool reached(Ticket ticket) const { return frames_.reached(ticket); }
  [[nodiscard]] bool busy() const { return frames_.busy() || flags_.busy(); }
  /// How many blocks are open or offered.
  [[nodiscard]] std::size_t coming() const { return coming_.size(); }
  /// How many are closed, and not yet popped.
  [[nodiscard]] std::size_t closed() const { return closed_.size(); }
  std::optional<std::size_t> pop();

 private:
  struct Closed {
    std::size_t id;
    Ticket frames;
    Ticket flags;
  };
  struct Vacated {
    std::byte* memory;
    Ticket read_until;
  };

  bool take_block();
  void withdraw(std::size_t position);
  std::byte* spare_memory();
  void reclaim_vacated();

  std::shared_ptr<BlockStock> stock_;
  std::shared_ptr<CellOffers> offers_;
  std::size_t cell_bytes_;
  engine::Buffer zeros_;
  std::deque<std::size_t> coming_;
  std::size_t open_ = 0;  // The first so many of those.
  std::deque<Closed> closed_;
  std::vector<Vacated> vacated_;  // Memory that a block has left, as a connection may still write it.
  std::vector<std::byte*> spares_;
  engine::CopyBatcher frames_;  // These two last, as their destruction waits for their copies.
  engine::CopyBatcher flags_;
};

}  // namespace framecast::pipeline
