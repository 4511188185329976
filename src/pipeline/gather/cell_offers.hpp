#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "mcast/reservations.hpp"
#include "pipeline/gather/block_stock.hpp"

namespace framecast::pipeline {

/// Offers the cells of a gather's coming blocks to its connections, so that frames land side by side. Which
/// frame a cell is offered to is only a forecast: the aligner decides, once the frame is whole. A claim
/// cannot be taken back, as a card or a copy engine may be writing under it.
///
/// Blocks are in a queue, and a `position` counts from its oldest. All but the overrides are for one thread.
class CellOffers final : public mcast::Reservations {
 public:
  CellOffers(std::span<const std::uint64_t> sources, std::size_t lead_bytes);

  std::optional<Claim> claim(const mcast::FrameInfo& frame, std::size_t bytes) override;
  [[nodiscard]] std::vector<Bytes> regions() const override;

  [[nodiscard]] std::optional<std::size_t> column_of(std::uint64_t source) const;
  /// Whether any connection has asked for a cell. One by `local` never does.
  [[nodiscard]] bool wanted() const { return wanted_; }

  void start(std::shared_ptr<const BlockStock> stock);
  /// Says which index the oldest block's first row is expected to have.
  void aim(std::uint64_t index, std::uint64_t step);
  /// `block` must have no claims. Null takes a position, and offers nothing.
  void push(std::byte* block);
  void pop();

  /// The frame that has claimed this cell stays there.
  void settle(std::size_t position, std::size_t cell);
  /// Keeps this cell from any claim. Returns false if it has one already.
  bool shut(std::size_t position, std::size_t cell);
  /// Offers no more of this block.
  void withdraw(std::size_t position);
  /// Of a block that is not on offer.
  [[nodiscard]] bool has_claims(std::byte* block) const;

 private:
  static constexpr std::uint32_t kShut = kVacant + 1;

  struct Offer {
    std::byte* block = nullptr;
    Holder* holders = nullptr;
  };

  std::unordered_map<std::uint64_t, std::size_t> columns_;  // By source.
  std::map<std::byte*, std::vector<Holder>> holders_;       // Of each cell, by block.
  std::atomic<bool> wanted_ = false;

  mutable std::mutex mutex_;  // Guards the rest against the connections.
  std::shared_ptr<const BlockStock> stock_;
  std::deque<Offer> offers_;
  std::uint64_t index_ = 0;
  std::uint64_t step_ = 0;
  std::uint32_t last_claim_ = kShut;
};

}  // namespace framecast::pipeline
