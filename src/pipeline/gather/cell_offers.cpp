#include "pipeline/gather/cell_offers.hpp"

#include "engine/spin.hpp"

namespace framecast::pipeline {

CellOffers::CellOffers(std::span<const std::uint64_t> sources, std::size_t lead_bytes)
    : Reservations(lead_bytes) {
  for (const std::uint64_t source : sources) columns_.emplace(source, columns_.size());
}

std::optional<std::size_t> CellOffers::column_of(std::uint64_t source) const {
  const auto found = columns_.find(source);
  return found == columns_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<CellOffers::Claim> CellOffers::claim(const mcast::FrameInfo& frame, std::size_t bytes) {
  if (!wanted_) wanted_ = true;
  const std::optional<std::size_t> column = column_of(frame.source);
  if (!column) return std::nullopt;
  const auto lock = engine::lock_soon(mutex_);
  if (step_ == 0 || bytes != stock_->cell_bytes() || frame.index < index_) return std::nullopt;
  const std::uint64_t row = (frame.index - index_) / step_;
  const std::uint64_t position = row / stock_->depth();
  if (index_ + row * step_ != frame.index || position >= offers_.size()) return std::nullopt;
  const Offer& offer = offers_[position];
  if (offer.block == nullptr) return std::nullopt;
  const std::size_t cell = row % stock_->depth() * columns_.size() + *column;
  last_claim_ = std::max(last_claim_ + 1, kShut + 1);
  std::uint32_t vacant = kVacant;
  if (!offer.holders[cell].compare_exchange_strong(vacant, last_claim_)) return std::nullopt;
  return Claim{offer.block + cell * bytes, &offer.holders[cell], last_claim_};
}

std::vector<Bytes> CellOffers::regions() const {
  const std::lock_guard lock(mutex_);
  return stock_ ? stock_->regions() : std::vector<Bytes>();
}

void CellOffers::start(std::shared_ptr<const BlockStock> stock) {
  const std::lock_guard lock(mutex_);
  stock_ = std::move(stock);
}

void CellOffers::aim(std::uint64_t index, std::uint64_t step) {
  if (index == index_ && step == step_) return;
  const auto lock = engine::lock_soon(mutex_);
  index_ = index;
  step_ = step;
}

void CellOffers::push(std::byte* block) {
  Offer offer;
  if (block != nullptr) {
    std::vector<Holder>& holders = holders_.try_emplace(block, stock_->cells()).first->second;
    for (Holder& holder : holders) holder.store(kVacant, std::memory_order_relaxed);
    offer = {block, holders.data()};
  }
  const auto lock = engine::lock_soon(mutex_);
  offers_.push_back(offer);
}

void CellOffers::pop() {
  const auto lock = engine::lock_soon(mutex_);
  offers_.pop_front();
  index_ += stock_->depth() * step_;
}

void CellOffers::settle(std::size_t position, std::size_t cell) {
  offers_[position].holders[cell].store(kShut, std::memory_order_relaxed);
}

bool CellOffers::shut(std::size_t position, std::size_t cell) {
  const Offer& offer = offers_[position];
  std::uint32_t vacant = kVacant;
  return offer.block == nullptr || offer.holders[cell].compare_exchange_strong(vacant, kShut);
}

void CellOffers::withdraw(std::size_t position) {
  const auto lock = engine::lock_soon(mutex_);
  offers_[position] = {};
}

bool CellOffers::has_claims(std::byte* block) const {
  const auto found = holders_.find(block);
  return found != holders_.end() &&
         std::ranges::any_of(found->second, [](const Holder& holder) { return holder > kShut; });
}

}  // namespace framecast::pipeline
