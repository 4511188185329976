#pragma once

#include "mcast/delivery/slot_table.hpp"

namespace framecast::mcast {

/// What a publisher owes to one required name: every frame from the oldest that no subscriber of that name
/// has released. It holds their slots whether or not such a subscriber is there.
class Claim : Immovable {
 public:
  /// The slot table has had no frame yet.
  explicit Claim(SlotTable& slot_table)
      : slot_table_(slot_table), cursor_(slot_table, Cursor::Kind::firm, 0) {}

  /// Gives up the frames before this sequence number.
  void release_below(std::uint64_t sequence) {
    for (const OutFrame* frame = nullptr;
         (frame = cursor_.peek({}, {})) != nullptr && frame->info.sequence < sequence;) {
      sequence_ = frame->info.sequence + 1;
      stream_events_ = frame->info.stream_events;
      slot_table_.release(cursor_.take({})->slot);
    }
  }

  /// Gives up everything up to the publisher's next sequence number and its next stream event.
  void settle(std::uint64_t sequence, std::uint32_t stream_events) {
    release_below(sequence);
    sequence_ = sequence;
    stream_events_ = stream_events;
  }

  // Where the next subscriber of the name starts: just after the last frame that was released.
  [[nodiscard]] std::uint64_t ordinal() const { return cursor_.next_ordinal(); }
  [[nodiscard]] std::uint64_t sequence() const { return sequence_; }
  [[nodiscard]] std::uint32_t stream_events() const { return stream_events_; }

  [[nodiscard]] std::uint64_t frames() const { return slot_table_.head() - ordinal(); }

  std::size_t readers = 0;  ///< Of the name, that are there now.
  bool by_workers =
      false;            ///< The last to take the name was a worker, so its group keeps the frames instead.
  bool closed = false;  ///< The stream has ended, and the name has had it all or never will.

 private:
  SlotTable& slot_table_;
  Cursor cursor_;
  std::uint64_t sequence_ = 0;
  std::uint32_t stream_events_ = 0;
};

}  // namespace framecast::mcast
