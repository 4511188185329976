#include "mcast/delivery/slot_table.hpp"

namespace framecast::mcast {

SlotTable::SlotTable(std::uint32_t slots, std::uint32_t history)
    : entries_(slots),
      listed_(slots),
      by_ordinal_(std::bit_ceil(slots)),
      free_(slots),
      history_(history),
      spare_(slots - 1) {
  for (SlotId slot = slots; slot > 0; --slot) listed_.push(slot - 1);
}

void SlotTable::add(const OutFrame& frame, Time now) {
  Entry& entry = entries_[frame.slot];
  entry.frame = frame;
  entry.frame.ordinal = head_;
  entry.frame.published_at = now;
  entry.holds += firm_cursors_;  // The caller's hold becomes the slot table's own, until `trim` ends it.
  by_ordinal_[head_++ & (by_ordinal_.size() - 1)] = frame.slot;
  trim();
}

void SlotTable::trim() {
  const std::uint32_t kept = std::max(history(), lossy_readers_ ? lossy_share() : 0);
  while (head_ - kept_from_ > kept) release(by_ordinal_[kept_from_++ & (by_ordinal_.size() - 1)]);
}

void SlotTable::release(SlotId slot) {
  Entry& entry = entries_[slot];
  assert(entry.holds > 0);
  if (--entry.holds > 0) return;
  ++free_;
  starved_ = false;
  if (std::exchange(entry.listed, true)) return;
  // One that has no frame is used again before any whose frame a lossy reader could still be given.
  const bool first = entry.frame.ordinal == kNoSequence && lossy_readers_ && !oldest_first_;
  first ? listed_.push_front(slot) : listed_.push(slot);
}

void SlotTable::set_lossy_readers(bool any) {
  lossy_readers_ = any;
  trim();
}

void SlotTable::set_stranded(std::uint32_t slots) {
  spare_ = size() - 1 - std::min(slots, size() - 1);
  trim();
}

const OutFrame* SlotTable::find(std::uint64_t ordinal) const {
  const OutFrame& frame = entries_[by_ordinal_[ordinal & (by_ordinal_.size() - 1)]].frame;
  return ordinal < head_ && frame.ordinal == ordinal ? &frame : nullptr;
}

std::uint64_t SlotTable::unbroken_from(std::uint64_t from) const {
  std::uint64_t first = head_;
  while (first > from && find(first - 1) != nullptr) --first;
  return first;
}

std::uint64_t SlotTable::fresh_from(std::uint64_t from, Freshness freshness, Time now) const {
  for (from = freshness.first(from, head_, size()); from < head_; ++from) {
    const OutFrame* frame = find(from);
    if (frame != nullptr && !freshness.stale(now - frame->published_at, from + 1 == head_)) break;
  }
  return from;
}

bool SlotTable::contested(const OutFrame& frame, int others) const {
  return (free_ == 0 || starved_) && frame.ordinal < kept_from_ &&
         entries_[frame.slot].holds <= lanes_ + static_cast<std::uint32_t>(others);
}

Cursor::Cursor(SlotTable& slot_table, Kind kind, std::uint64_t first, bool lane)
    : slot_table_(slot_table), kind_(kind), lane_(lane), next_ordinal_(first) {
  if (lane) ++slot_table_.lanes_;
  if (kind != Kind::firm) return;
  ++slot_table_.firm_cursors_;
  for (; first < slot_table_.head(); ++first) slot_table_.hold(slot_table_.find(first)->slot);
}

Cursor::~Cursor() {
  if (lane_) --slot_table_.lanes_;
  if (kind_ != Kind::firm) return;
  --slot_table_.firm_cursors_;
  while (const OutFrame* frame = take({})) slot_table_.release(frame->slot);
}

const OutFrame* Cursor::peek(Time now, Freshness freshness) {
  if (kind_ != Kind::firm) next_ordinal_ = slot_table_.fresh_from(next_ordinal_, freshness, now);
  return slot_table_.find(next_ordinal_);
}

const OutFrame* Cursor::take(Time now, Freshness freshness) {
  const OutFrame* frame = peek(now, freshness);
  if (frame == nullptr) return nullptr;
  ++next_ordinal_;
  if (kind_ != Kind::firm) slot_table_.hold(frame->slot);
  return frame;
}

}  // namespace framecast::mcast
