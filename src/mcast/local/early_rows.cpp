#include "mcast/local/early_rows.hpp"

#include "engine/shared_memory.hpp"

namespace framecast::mcast::local {
namespace {

template <class Visit>
void for_each_row(EarlyRows::Mask rows, Visit visit) {
  for (unsigned rest = rows; rest != 0; rest &= rest - 1)
    visit(static_cast<std::uint32_t>(std::countr_zero(rest)));
}

}  // namespace

engine::Signal EarlyRows::next_signal(std::uint32_t row, SlotId slot) {
  return {&table_.written(row)[slot], rows_.at(row).values[slot] += 2};
}

EarlyRows::Mask EarlyRows::signal(SlotId slot, engine::StreamOrder& order) {
  const Mask rows = open_;
  if (rows == 0) return 0;
  const bool echoes = order.echoes() && tail_.data != nullptr;
  for_each_row(rows, [&](std::uint32_t row) { order.add_first(next_signal(row, slot)); });
  if (echoes) order.add_first({tail_.echo(slot), ++echoes_[slot]});
  table_.slot(slot).echo.store(echoes ? echoes_[slot] : 0, std::memory_order_relaxed);
  table_.slot(slot).stream.store(device_.stream_id(order.stream()), std::memory_order_relaxed);
  return rows;
}

EarlyRows::Mask EarlyRows::signal_now(SlotId slot) {
  const Mask rows = open_;
  for_each_row(rows, [&](std::uint32_t row) { next_signal(row, slot).raise(); });
  return rows;
}

std::uint32_t EarlyRows::new_value(std::uint32_t row, SlotId slot) {
  const engine::Signal signal = next_signal(row, slot);
  signal.raise();
  return signal.value;
}

void EarlyRows::await_readers(SlotId slot, engine::StreamOrder& order) {
  if (!takes_promises_) return;
  for_each_row(open_, [&](std::uint32_t row) {
    std::unique_lock lock(guards_);
    const Row& reader = rows_.at(row);
    const engine::Wait wait{
        reader.guard ? reader.guard->expected(slot) : engine::Signal(), {}, reader.may_spin};
    lock.unlock();
    order.wait(wait);
  });
}

int EarlyRows::share() {
  if (!memory_.file) {
    memory_ = engine::allocate_shared_host(table_.bytes(), engine::Access::write);
    table_.place(memory_.buffer.data());
    echoes_.resize(tail_.slots);
  }
  return memory_.file.get();
}

std::optional<std::uint32_t> EarlyRows::open(int socket, bool may_spin) {
  const auto row = static_cast<std::uint32_t>(std::countr_one(open_.load()));
  if (!pinning_) pinning_ = device_.pin_for_signals(memory_.buffer.bytes());
  if (row >= SignalTable::kRows || !pinning_) return std::nullopt;
  Row& opened = rows_.at(row);
  if (opened.values.empty()) opened.values.resize(tail_.slots);
  table_.judged(row) = opened.judged = 0;
  const std::lock_guard lock(guards_);
  opened.may_spin = may_spin;
  if (takes_promises_) opened.guard = std::make_unique<engine::SignalGuard>(table_.read(row), socket);
  open_ |= static_cast<Mask>(1U << row);
  return row;
}

void EarlyRows::close(std::uint32_t row) {
  const std::lock_guard lock(guards_);
  rows_.at(row).guard.reset();
  open_ &= static_cast<Mask>(~(1U << row));
}

void EarlyRows::hang_up() {
  for (const Row& row : rows_) {
    if (row.guard) row.guard->hang_up();
  }
}

void EarlyRows::judge(std::uint32_t row, bool whole) {
  std::uint64_t& judged = rows_.at(row).judged;
  table_.whole(row, judged).store(whole ? 1 : 0, std::memory_order_relaxed);
  table_.judged(row).store(++judged, std::memory_order_release);
}

void EarlyRows::take_promise(std::uint32_t row, SlotId slot, std::uint32_t value) {
  rows_.at(row).guard->expect(slot, value);
}

}  // namespace framecast::mcast::local
