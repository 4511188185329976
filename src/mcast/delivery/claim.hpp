#pragma once

#include "mcast/delivery/shelf.hpp"

namespace framecast::mcast {

/// What a publisher owes to one required name: every frame from the oldest that no subscriber of that name
/// has released. It holds their slots whether or not such a subscriber is there.
class Claim : Immovable {
 public:
  /// The shelf has had no frame yet.
  explicit Claim(Shelf& shelf) : shelf_(shelf), tap_(shelf, Tap::Kind::firm, 0) {}

  /// Gives up the frames before this sequence number.
  void release_below(std::uint64_t sequence) {
    for (const OutFrame* frame = nullptr;
         (frame = tap_.peek({}, {})) != nullptr && frame->info.sequence < sequence;) {
      sequence_ = frame->info.sequence + 1;
      notes_ = frame->info.notes;
      shelf_.release(tap_.take({})->slot);
    }
  }

  /// Gives up everything up to the publisher's next sequence number and its next note.
  void settle(std::uint64_t sequence, std::uint32_t notes) {
    release_below(sequence);
    sequence_ = sequence;
    notes_ = notes;
  }

  // Where the next subscriber of the name starts: just after the last frame that was released.
  [[nodiscard]] std::uint64_t ordinal() const { return tap_.cursor(); }
  [[nodiscard]] std::uint64_t sequence() const { return sequence_; }
  [[nodiscard]] std::uint32_t notes() const { return notes_; }

  [[nodiscard]] std::uint64_t frames() const { return shelf_.head() - ordinal(); }

  std::size_t readers = 0;  ///< Of the name, that are there now.
  bool by_workers =
      false;            ///< The last to take the name was a worker, so its group keeps the frames instead.
  bool closed = false;  ///< The stream has ended, and the name has had it all or never will.

 private:
  Shelf& shelf_;
  Tap tap_;
  std::uint64_t sequence_ = 0;
  std::uint32_t notes_ = 0;
};

}  // namespace framecast::mcast
