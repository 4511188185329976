#pragma once

#include <mutex>

#include "engine/signal_guard.hpp"
#include "engine/stream_order.hpp"
#include "mcast/local/signal_table.hpp"

namespace framecast::mcast::local {

/// The publisher's side of the signal table. It outlives the sender, as streams may still use it.
class EarlyRows : Immovable {
 public:
  /// One bit for each row.
  using Mask = std::uint8_t;
  static_assert(SignalTable::kRows <= 8 * sizeof(Mask));

  /// If it `takes_promises`, a slot is free once its subscribers' streams are bound to read it.
  EarlyRows(engine::Device& device, WindowTail tail, bool takes_promises)
      : device_(device), tail_(tail), takes_promises_(takes_promises), table_(tail.slots) {}

  [[nodiscard]] bool takes_promises() const { return takes_promises_; }

  // For the thread that has the slot. These need no lock.

  /// Adds the signals that tell early subscribers' streams of the frame. Returns the rows that will get one.
  Mask signal(SlotId slot, engine::StreamOrder& order);
  /// The same for a frame that is written already.
  Mask signal_now(SlotId slot);
  /// Has the stream wait for those that have promised to read the slot's last frame.
  void await_readers(SlotId slot, engine::StreamOrder& order);

  // These need the dispatcher's lock.

  /// Makes the table, if it has not, and gives its descriptor.
  int share();
  /// For the subscriber at the other end of the socket. Nothing if every row is taken, or cannot be pinned.
  std::optional<std::uint32_t> open(int socket, bool may_spin);
  /// The subscriber has hung up.
  void close(std::uint32_t row);
  /// The sender is going. The subscribers' promises still bind.
  void hang_up();

  /// The value of the slot's loan to this row: that of `signal`, or else a new one.
  [[nodiscard]] std::uint32_t announced_value(std::uint32_t row, SlotId slot) const {
    return rows_.at(row).values[slot];
  }
  std::uint32_t new_value(std::uint32_t row, SlotId slot);
  /// Gives the verdict on the row's oldest announcement that lacks one.
  void judge(std::uint32_t row, bool whole);
  /// The row's subscriber has queued the signal for its present loan of the slot.
  void take_promise(std::uint32_t row, SlotId slot, std::uint32_t value);

 private:
  struct Row {
    std::vector<std::uint32_t> values;  ///< By slot.
    std::uint64_t judged = 0;
    bool may_spin = false;
    std::unique_ptr<engine::SignalGuard> guard;  ///< If it takes promises.
  };

  engine::Signal next_signal(std::uint32_t row, SlotId slot);

  engine::Device& device_;
  const WindowTail tail_;
  const bool takes_promises_;
  SignalTable table_;
  engine::SharedBuffer memory_;
  std::optional<engine::Buffer> pinning_;
  std::vector<std::uint32_t> echoes_;  // By slot.
  std::atomic<Mask> open_ = 0;
  std::mutex guards_;  // Held to replace a guard, and by `await_readers`.
  std::array<Row, SignalTable::kRows> rows_;
};

}  // namespace framecast::mcast::local
