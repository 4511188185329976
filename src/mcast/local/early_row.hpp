#pragma once

#include "engine/fifo.hpp"
#include "engine/shared_memory.hpp"
#include "engine/signal_guard.hpp"
#include "mcast/local/signal_table.hpp"
#include "mcast/transport_receiver.hpp"

namespace framecast::mcast::local {

/// An early subscriber's side of the signal table: what its streams wait for and raise, and the verdicts.
/// All but `open` need the subscriber's lock.
class EarlyRow : Immovable {
 public:
  struct Setup {
    WindowTail tail;
    bool same_process;
    bool may_spin;
  };

  EarlyRow(const Setup& setup, engine::Device& device, const engine::Fd& file)
      : setup_(setup),
        table_(setup.tail.slots),
        memory_(engine::map_shared_host(file, table_.bytes(), engine::Access::write)),
        pinning_(device.pin_for_signals(memory_.bytes())),
        unjudged_(setup.tail.slots),
        promised_(setup.tail.slots) {
    table_.place(memory_.data());
  }

  [[nodiscard]] bool pinned() const { return pinning_.has_value(); }
  /// The publisher has given it this row. The rest is for a `SignalGuard`.
  void open(std::uint32_t row, int socket, std::function<bool()> silent) {
    row_ = row;
    guard_.emplace(table_.written(row), socket, engine::SignalGuard::Hooks{std::move(silent), [this] {
                                                                             believed_ = table_.judged(row_);
                                                                           }});
  }
  /// Every frame that lacks a verdict is void, and no stream waits for it any more.
  void give_up() {
    if (guard_) guard_->give_up();
  }
  [[nodiscard]] bool given_up() const { return !guard_ || guard_->given_up(); }

  /// The verdict on the next announced offer that it will take, if there is one yet.
  [[nodiscard]] std::optional<bool> verdict_on_next() const { return verdict_on(judged_ + unjudged_.size()); }
  [[nodiscard]] bool full() const { return unjudged_.full(); }
  /// Takes that offer. Returns what a stream must wait for.
  engine::Wait take(SlotId slot, std::uint32_t value, std::uint64_t sequence) {
    unjudged_.push(sequence);
    const SignalTable::Slot& shared = table_.slot(slot);
    const std::uint32_t echo = setup_.tail.data != nullptr ? shared.echo.load(std::memory_order_relaxed) : 0;
    return {guard_ ? guard_->expect(slot, value) : engine::Signal(),
            echo != 0 ? engine::Signal{setup_.tail.echo(slot), echo} : engine::Signal(), setup_.may_spin,
            setup_.same_process ? shared.stream.load(std::memory_order_relaxed) : 0};
  }
  /// Passes over that offer. Only while no earlier one awaits its verdict.
  void skip() { ++judged_; }

  [[nodiscard]] bool awaits_verdicts() const { return !unjudged_.empty(); }
  /// On the oldest frame that it has taken and given no verdict for.
  std::optional<TransportReceiver::Confirmation> next_verdict() {
    const std::optional<bool> whole = unjudged_.empty() ? std::nullopt : verdict_on(judged_);
    if (!whole) return std::nullopt;
    ++judged_;
    return {{unjudged_.pop(), *whole}};
  }

  /// What a stream raises once it has read this loan of the slot.
  [[nodiscard]] engine::Signal read_signal(SlotId slot, std::uint32_t value) const {
    return {&table_.read(row_)[slot], value};
  }
  void note_promise(SlotId slot, std::uint32_t value) { promised_[slot] = read_signal(slot, value); }
  /// For a GPU that has failed, and so will read nothing more.
  void keep_promises() const {
    for (const engine::Signal& signal : promised_) signal.raise();
  }

 private:
  // The guard may have let a stream go on before the frame was written, so no later verdict can be believed.
  [[nodiscard]] std::optional<bool> verdict_on(std::uint64_t number) const {
    const std::uint64_t judged = table_.judged(row_).load(std::memory_order_acquire);
    const bool over = given_up();
    if (number < (over ? believed_ : judged))
      return table_.whole(row_, number).load(std::memory_order_relaxed) != 0;
    return over ? std::optional(false) : std::nullopt;
  }

  Setup setup_;
  SignalTable table_;
  engine::Buffer memory_;
  std::optional<engine::Buffer> pinning_;
  std::uint32_t row_ = 0;
  engine::Fifo<std::uint64_t> unjudged_;  // Their sequence numbers.
  std::uint64_t judged_ = 0;
  std::uint64_t believed_ = 0;                // So many had a verdict when the guard gave up.
  std::vector<engine::Signal> promised_;      // By slot.
  std::optional<engine::SignalGuard> guard_;  // Last, as it ends the waits that unpinning would wait for.
};

}  // namespace framecast::mcast::local
