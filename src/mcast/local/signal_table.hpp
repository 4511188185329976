#pragma once

#include "engine/signal.hpp"
#include "mcast/local/shared.hpp"

namespace framecast::mcast::local {

/// The shared memory of early delivery, which streams of both ends write and wait for. Each early subscriber
/// has a row of its own, so that one which gives its publisher up ends no other's waits.
class SignalTable {
 public:
  static constexpr std::uint32_t kRows = limits::kEarlySubscribers;
  /// A loan's value rises in steps of two. An offer has this bit too if its frame is not yet confirmed.
  static constexpr std::uint32_t kAnnounced = 1;

  /// What is the same for every row.
  struct Slot {
    std::atomic<std::uint64_t> stream;  ///< The id of the stream that writes it, in the publisher's process.
    std::atomic<std::uint32_t> echo;    ///< The value of its echo in the window's tail, or zero for none.
  };

  explicit SignalTable(std::uint32_t slots)
      : slots_(slots),
        verdicts_(2 * std::bit_ceil(slots)),
        row_bytes_(kLine + round_up(2 * slots * sizeof(engine::Signal::Word) + verdicts_, kLine)) {}

  [[nodiscard]] std::size_t bytes() const { return kRows * row_bytes_ + slots_ * sizeof(Slot); }
  void place(std::byte* memory) { memory_ = memory; }

  /// By slot: the publisher's stream raises one once it has written the frame.
  [[nodiscard]] std::span<engine::Signal::Word> written(std::uint32_t row) const {
    return {reinterpret_cast<engine::Signal::Word*>(at(row) + kLine), slots_};
  }
  /// By slot: the subscriber's stream raises one once it has read the frame.
  [[nodiscard]] std::span<engine::Signal::Word> read(std::uint32_t row) const {
    return {written(row).data() + slots_, slots_};
  }
  /// How many of the frames that were announced to this row have a verdict.
  [[nodiscard]] std::atomic<std::uint64_t>& judged(std::uint32_t row) const {
    return *reinterpret_cast<std::atomic<std::uint64_t>*>(at(row));
  }
  /// Whether the row's announcement of this number is whole. The ring has room for those that the subscriber
  /// has taken and not looked at, and for as many that it has not taken.
  [[nodiscard]] std::atomic<std::uint8_t>& whole(std::uint32_t row, std::uint64_t number) const {
    return reinterpret_cast<std::atomic<std::uint8_t>*>(read(row).data() + slots_)[number & (verdicts_ - 1)];
  }
  [[nodiscard]] Slot& slot(SlotId slot) const { return reinterpret_cast<Slot*>(at(kRows))[slot]; }

 private:
  [[nodiscard]] std::byte* at(std::uint32_t row) const { return memory_ + row * row_bytes_; }

  std::byte* memory_ = nullptr;
  std::size_t slots_;
  std::size_t verdicts_;
  std::size_t row_bytes_;
};

/// The end of a window on a GPU, through which kernels tell kernels of frames without crossing the bus. The
/// CPU never reads it.
struct WindowTail {
  static constexpr std::size_t kEntryBytes = 16;

  std::byte* data = nullptr;
  std::uint32_t slots = 0;

  [[nodiscard]] std::uint32_t entries() const { return std::bit_ceil(slots); }
  [[nodiscard]] std::size_t bytes() const {
    return (entries() + 1) * kEntryBytes + entries() * sizeof(engine::Signal::Word);
  }
  /// A resident kernel's frames, by sequence number.
  [[nodiscard]] std::byte* ring() const { return data; }
  /// That kernel's own count of the frames that its input has lost.
  [[nodiscard]] std::uint64_t* lost() const {
    return reinterpret_cast<std::uint64_t*>(data + entries() * kEntryBytes);
  }
  [[nodiscard]] engine::Signal::Word* echo(SlotId slot) const {
    return reinterpret_cast<engine::Signal::Word*>(data + (entries() + 1) * kEntryBytes) + slot;
  }
};

}  // namespace framecast::mcast::local
