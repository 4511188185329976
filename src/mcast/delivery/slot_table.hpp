#pragma once

#include <vector>

#include "engine/fifo.hpp"
#include "mcast/delivery/freshness.hpp"

namespace framecast::mcast {

/// How much of a live source's window its guests can count on.
constexpr std::uint32_t guest_slots(std::uint32_t slots) {
  return slots - std::max(slots / 4, 1U);
}

/// A frame in the window. Its payload and control block stay as they are while anyone has a hold on its slot.
struct OutFrame {
  FrameInfo info{};
  const std::byte* payload = nullptr;  ///< Never dereferenced here: it may be on a GPU.
  SlotId slot = 0;
  std::uint64_t ordinal =
      kNoSequence;  ///< Counts frames as sequence numbers do, less those declared dropped.
  Time published_at{};
};

/// A publisher's slots: who holds each, and which frame is in it. A slot with no hold is free, but its frame
/// can be held again until the slot is acquired.
class SlotTable : Immovable {
 public:
  /// The newest `history` frames are always held.
  SlotTable(std::uint32_t slots, std::uint32_t history);

  /// Gives the caller the only hold on a free slot that `retire` agrees to empty.
  template <class Retire>
  std::optional<SlotId> acquire(Retire retire) {
    bool oldest_first =
        lossy_readers_ || oldest_first_;  // Otherwise the newest is better, as it is still in cache.
    for (std::size_t tries = listed_.size(); tries > 0; --tries) {
      const SlotId slot = oldest_first ? listed_.pop() : listed_.pop_back();
      Entry& entry = entries_[slot];
      if (entry.holds == 0 && !retire(slot)) {
        listed_.push(slot);
        oldest_first = true;
        continue;
      }
      entry.listed = false;
      if (entry.holds > 0) continue;
      empty(slot);
      hold(slot);
      starved_ = false;
      return slot;
    }
    starved_ = true;
    return std::nullopt;
  }

  /// Takes the next frame in order, and the caller's hold on its slot.
  void add(const OutFrame& frame, Time now);
  void hold(SlotId slot) { free_ -= entries_[slot].holds++ == 0 ? 1U : 0U; }
  void release(SlotId slot);
  /// Makes the slot's frame one that can no longer be found.
  void empty(SlotId slot) { entries_[slot].frame.ordinal = kNoSequence; }
  [[nodiscard]] std::uint32_t holds(SlotId slot) const { return entries_[slot].holds; }
  /// For slots that may still be read for a while after they are free.
  void reuse_oldest_first() { oldest_first_ = true; }
  /// While there are any, a quarter of the window is kept for them.
  void set_lossy_readers(bool any);
  /// How many slots subscribers that are gone still hold. The slot table keeps fewer frames, to leave one
  /// slot free.
  void set_stranded(std::uint32_t slots);

  /// Null once the frame's slot has been acquired again.
  [[nodiscard]] const OutFrame* find(std::uint64_t ordinal) const;
  /// Its ordinal is kNoSequence if the slot has no frame.
  [[nodiscard]] const OutFrame& frame_in(SlotId slot) const { return entries_[slot].frame; }
  /// The first ordinal, from `from` on, after which every frame can be found.
  [[nodiscard]] std::uint64_t unbroken_from(std::uint64_t from) const;
  /// The first ordinal, from `from` on, whose frame is fresh. Else the head.
  [[nodiscard]] std::uint64_t fresh_from(std::uint64_t from, Freshness freshness, Time now) const;

  [[nodiscard]] std::uint64_t head() const { return head_; }
  [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(entries_.size()); }
  [[nodiscard]] std::uint32_t free() const { return free_; }
  [[nodiscard]] std::uint32_t history() const { return std::min(history_, spare_); }
  /// How many of the newest frames the slot table itself holds.
  [[nodiscard]] std::uint32_t kept() const { return static_cast<std::uint32_t>(head_ - kept_from_); }
  [[nodiscard]] std::uint32_t stranded() const { return size() - 1 - spare_; }
  /// The ordinal of the oldest frame of the history.
  [[nodiscard]] std::uint64_t history_from() const {
    return head_ - std::min<std::uint64_t>(head_ - kept_from_, history());
  }
  /// How many of the newest frames are kept for lossy readers.
  [[nodiscard]] std::uint32_t lossy_share() const { return std::min(std::max(size() / 4, 1U), spare_); }
  /// Whether the last `acquire` found no slot, and none has come free since.
  [[nodiscard]] bool starved() const { return starved_; }
  /// Whether the publisher lacks a slot, and only multicast lanes and so many `others` hold this frame's.
  [[nodiscard]] bool contested(const OutFrame& frame, int others = 0) const;

 private:
  friend class Cursor;

  struct Entry {
    OutFrame frame;
    std::uint32_t holds = 0;
    bool listed = true;
  };

  void trim();

  std::vector<Entry> entries_;
  engine::Fifo<SlotId> listed_;  // Every free slot, and some that have been held again since.
  std::vector<SlotId> by_ordinal_;
  std::uint32_t free_;
  std::uint32_t history_;
  std::uint32_t spare_;
  std::uint64_t head_ = 0;
  std::uint64_t kept_from_ = 0;
  std::uint32_t firm_cursors_ = 0;
  std::uint32_t lanes_ = 0;
  bool lossy_readers_ = false;
  bool oldest_first_ = false;
  bool starved_ = false;  // Free slots may all be pinned.
};

/// One reader's way through a slot table's frames, in order.
class Cursor : Immovable {
 public:
  enum class Kind : std::uint8_t {
    firm,   ///< Holds every frame until it is taken.
    lossy,  ///< Holds none, and passes over those that are gone or stale.
  };

  /// A firm cursor needs every frame from `first` on to be there. One that feeds a multicast `lane` has a
  /// taker that gives up what `SlotTable::contested` names, if it can.
  Cursor(SlotTable& slot_table, Kind kind, std::uint64_t first, bool lane = false);
  ~Cursor();

  /// The next frame, or null. A lossy cursor passes over those that are stale.
  const OutFrame* peek(Time now, Freshness freshness);
  /// The same, but the cursor moves on, and the caller gets a hold on the frame's slot.
  const OutFrame* take(Time now, Freshness freshness = {});

  [[nodiscard]] Kind kind() const { return kind_; }
  /// The ordinal that comes next.
  [[nodiscard]] std::uint64_t next_ordinal() const { return next_ordinal_; }

 private:
  SlotTable& slot_table_;
  Kind kind_;
  bool lane_;
  std::uint64_t next_ordinal_;
};

}  // namespace framecast::mcast
