#pragma once

// The shared memory of docs/wire.md: a slot directory that the publisher writes, a mailbox for each
// subscriber, and the pins of lossy subscribers. Each class is a view of memory that someone else owns.

#include <fmt/core.h>

#include <atomic>
#include <bit>

#include "mcast/wire.hpp"

namespace framecast::mcast::local {

inline constexpr std::uint32_t kSharedVersion = 1;
/// As on the wire, a feature in the upper half cannot be done without. None is defined.
inline constexpr std::uint64_t kSharedFeatures = 0;
inline constexpr std::size_t kLine = 64;

/// The descriptors that come with a Welcome, in order. Only a window on a GPU has the last. A Hello brings
/// the subscriber's notifier.
enum File : std::uint8_t {
  kWindowFile,
  kDirectoryFile,
  kMailboxFile,
  kPinsFile,
  kNotifierFile,
  kSignalsFile
};

/// Ends the refusal of a resident kernel.
inline constexpr std::string_view kNeedsMps =
    ", and without MPS a kernel that waits takes whole time slices from it; start both with `framecast mps`";

inline std::string socket_name(std::uint64_t epoch) {
  return fmt::format("framecast/window/{:016x}", epoch);
}

/// Frames are not cut into packets here.
inline Layout whole_frames(std::size_t frame_bytes, std::size_t control_bytes) {
  return {static_cast<std::uint32_t>(frame_bytes), static_cast<std::uint32_t>(control_bytes)};
}

/// A frame's header, without its control block.
struct Facts {
  std::uint64_t sequence;
  std::uint64_t source;
  std::uint64_t index;
  std::int64_t capture_ns;
  std::uint32_t bytes;
  std::uint32_t stream_events;
  std::uint64_t control_bytes;

  static Facts of(const FrameInfo& info) {
    return {info.sequence, info.source,        info.index,         info.capture_ns,
            info.bytes,    info.stream_events, info.control.size()};
  }
};

/// Which frame is in each slot of the window.
class SlotDirectory {
 public:
  struct Head {
    std::uint32_t version;  ///< It and the features are here in every version.
    std::int32_t gpu;       ///< As the publisher numbers it.
    std::uint64_t features;
    std::uint64_t stride;
    std::uint8_t mirrored;  ///< The window is a copy of the user's.
    std::array<char, 39> home;
    alignas(kLine) std::atomic<std::uint64_t> ordinals;
    std::atomic<std::uint64_t> next_sequence;
    alignas(kLine) std::atomic<std::uint64_t> beats;  ///< Changes while the publisher runs.
    std::atomic<std::uint32_t> pin_budget;
    std::atomic<std::uint32_t> stranded;  ///< Slots held by subscribers that have left or were dropped.
    /// Zero, or one more than the slot that now lies in the spare place. Its frames are only ever copied.
    std::atomic<std::uint32_t> moved;
    std::uint32_t spares;  ///< Places after the last slot: none, or one.
    std::atomic<std::uint32_t> traits;
  };

  // The publisher's traits.
  static constexpr std::uint32_t kHasTail = 1;        ///< The window ends in a `WindowTail`.
  static constexpr std::uint32_t kTakesPromises = 2;  ///< See `Mailbox::kPromised`.
  static constexpr std::uint32_t kUnderMps = 4;
  static constexpr std::uint32_t kResident = 8;  ///< A resident kernel publishes, and writes the tail's ring.

  /// Followed by the control block.
  struct Card {
    std::atomic<std::uint64_t> stamp;  ///< The frame's ordinal plus one, or zero while the slot is written.
    std::int64_t published_ns;         ///< By the monotonic clock.
    Facts facts;
  };
  static_assert(sizeof(Head) == 3 * kLine && sizeof(Card) == kLine);

  SlotDirectory(std::uint32_t slots, std::size_t control_bytes)
      : order_(std::bit_ceil(slots)),
        card_bytes_(sizeof(Card) + round_up(control_bytes, kLine)),
        slots_(slots) {}

  [[nodiscard]] std::size_t bytes() const {
    return sizeof(Head) + slots_ * card_bytes_ + order_ * sizeof(SlotId);
  }
  void place(std::byte* memory) { memory_ = memory; }

  [[nodiscard]] Head& head() const { return *reinterpret_cast<Head*>(memory_); }
  [[nodiscard]] Card& card(SlotId slot) const { return *reinterpret_cast<Card*>(at(slot)); }
  [[nodiscard]] std::byte* control(SlotId slot) const { return at(slot) + sizeof(Card); }
  /// The slot that had this ordinal's frame, unless a later ordinal has taken the entry.
  [[nodiscard]] std::atomic<SlotId>& slot_of(std::uint64_t ordinal) const {
    return reinterpret_cast<std::atomic<SlotId>*>(at(slots_))[ordinal & (order_ - 1)];
  }

 private:
  [[nodiscard]] std::byte* at(SlotId slot) const { return memory_ + sizeof(Head) + slot * card_bytes_; }

  std::byte* memory_ = nullptr;
  std::size_t order_;
  std::size_t card_bytes_;
  std::uint32_t slots_;
};

/// Slots on loan to a lossless subscriber or a worker: a ring of offers, and one of returns.
class Mailbox {
 public:
  struct Head {
    alignas(kLine) std::atomic<std::uint64_t> offered;
    alignas(kLine) std::atomic<std::uint64_t> taken;
    alignas(kLine) std::atomic<std::uint64_t> returned;
    alignas(kLine) std::atomic<std::uint32_t> subscriber_dozes;
    std::atomic<std::uint32_t> publisher_dozes;
    std::atomic<std::uint32_t> withdrawn;  ///< Offers that were not taken when this was set are void.
    std::uint32_t pin_owner;
    std::atomic<std::uint32_t> traits;     ///< The subscriber's, from before it is admitted.
    std::atomic<std::uint32_t> early_row;  ///< Zero, or one more than its row in the `SignalTable`.
  };

  // The subscriber's traits.
  static constexpr std::uint32_t kWantsEarly = 1;
  static constexpr std::uint32_t kTimeSliced = 2;  ///< Its kernels and the publisher's take turns on the GPU.

  /// It has the frame's header, so that a subscriber that polls waits for one cache line.
  struct alignas(kLine) Offer {
    std::atomic<std::uint64_t> stamp;  ///< Its lane sequence number plus one. Written last.
    Facts facts;
    std::uint16_t slot;
    std::uint16_t attempt;
    std::uint32_t value;  ///< For an early subscriber: that of this loan's signals.
  };
  static_assert(sizeof(Offer) == kLine);

  struct Return {
    std::uint16_t slot;
    std::uint16_t flags;
  };
  static constexpr std::uint16_t kDone = 1;
  static constexpr std::uint16_t kKept = 2;    ///< A verdict alone.
  static constexpr std::uint16_t kJudged = 4;  ///< A return alone.
  static constexpr std::uint16_t kSpare = 8;   ///< The frame was in the spare place.
  /// Its stream has yet to read the frame, and will then raise the loan's signal.
  static constexpr std::uint16_t kPromised = 16;
  static_assert(limits::kSlots - 1 <= UINT16_MAX);

  explicit Mailbox(std::uint32_t slots) : entries_(std::bit_ceil(slots)) {}

  [[nodiscard]] std::size_t bytes() const {
    return sizeof(Head) + entries_ * sizeof(Offer) + returns() * sizeof(Return);
  }
  [[nodiscard]] std::size_t entries() const { return entries_; }
  /// For each slot, a verdict and two returns may wait: a rejected frame that is kept can come again.
  [[nodiscard]] std::size_t returns() const { return 4 * entries_; }
  void place(std::byte* memory) { head_ = reinterpret_cast<Head*>(memory); }

  [[nodiscard]] Head& head() const { return *head_; }
  [[nodiscard]] Offer& offer(std::uint64_t lane_sequence) const {
    return offers()[lane_sequence & (entries_ - 1)];
  }
  [[nodiscard]] Return& return_at(std::uint64_t count) const {
    return reinterpret_cast<Return*>(offers() + entries_)[count & (returns() - 1)];
  }

 private:
  [[nodiscard]] Offer* offers() const { return reinterpret_cast<Offer*>(head_ + 1); }

  Head* head_ = nullptr;
  std::size_t entries_;
};

/// The slots that lossy subscribers hold, all together. A cell is a slot and a bit for each holder, so a
/// holder's death, at any point, is undone by clearing its bit everywhere.
class Pins {
 public:
  static constexpr std::uint32_t kCells = 64;
  static constexpr std::uint32_t kOwners = 48;
  static constexpr std::size_t kBytes = kCells * sizeof(std::uint64_t);

  void place(std::byte* memory) { cells_ = reinterpret_cast<std::atomic<std::uint64_t>*>(memory); }

  /// Returns the cell, unless the first `budget` all have other slots.
  [[nodiscard]] std::optional<std::uint32_t> pin(SlotId slot, std::uint32_t owner,
                                                 std::uint32_t budget) const {
    if (owner >= kOwners) return std::nullopt;
    for (const bool share : {true, false}) {
      for (std::uint32_t cell = 0; cell < std::min(budget, kCells); ++cell) {
        std::uint64_t value = cells_[cell];
        while (share ? holds(value, slot) : owners(value) == 0) {
          const std::uint64_t pinned = std::uint64_t{slot} << kOwners | owners(value) | bit(owner);
          if (cells_[cell].compare_exchange_weak(value, pinned)) return cell;
        }
      }
    }
    return std::nullopt;
  }

  void unpin(std::uint32_t cell, std::uint32_t owner) const { cells_[cell] &= ~bit(owner); }

  [[nodiscard]] bool pinned(SlotId slot, std::uint32_t cells) const {
    return std::any_of(cells_, cells_ + cells, [&](std::uint64_t value) { return holds(value, slot); });
  }

  [[nodiscard]] std::uint32_t used() const {
    return static_cast<std::uint32_t>(std::count_if(cells_, cells_ + kCells, owners));
  }

 private:
  static constexpr std::uint64_t bit(std::uint32_t owner) { return std::uint64_t{1} << owner; }
  static constexpr std::uint64_t owners(std::uint64_t value) { return value & (bit(kOwners) - 1); }
  static constexpr bool holds(std::uint64_t value, SlotId slot) {
    return owners(value) != 0 && value >> kOwners == slot;
  }

  std::atomic<std::uint64_t>* cells_ = nullptr;
};

}  // namespace framecast::mcast::local
