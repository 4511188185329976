#include "mcast/inlet.hpp"

#include <thread>

namespace framecast::mcast {
namespace {

// In a running stream, the next packet usually comes sooner than a sleeping thread could be woken for it.
constexpr Duration kSpin = std::chrono::microseconds(50);

ReceiverConfig configured(ReceiverConfig config, const ReceiveLink& link) {
  link.configure(config);
  return config;
}

}  // namespace

Inlet::Inlet(std::unique_ptr<ReceiveLink> link, const SlotArray& slots, ReceiverConfig config)
    : link_(std::move(link)),
      slots_(slots),
      receiver_(configured(std::move(config), *link_), *link_, Clock::now()),
      landing_(slots.count) {}

Time Inlet::run(Time now) {
  engine::Mover& mover = link_->mover();
  const bool placed = mover.poll();
  const Time deadline = on_network_ ? exchange(now) : kNever;
  return std::min(deadline, placing_.next(now, mover.busy(), placed));
}

Time Inlet::exchange(Time now) {
  engine::Mover& mover = link_->mover();
  const std::uint64_t fragments_before = receiver_.counters().multicast_fragments;
  const bool more_input = link_->poll(receiver_, now);
  const bool heard = receiver_.counters().multicast_fragments != fragments_before;
  if (heard) spin_until_ = Clock::now() + kSpin;
  const std::size_t landing_before = landing_.size();
  while (const std::optional<SlotId> slot = receiver_.pop()) landing_.push({*slot, mover.ticket()});
  if (landing_.size() != landing_before) mover.flush();

  const Time deadline = receiver_.advance(now, link_->free_entries());
  if (receiver_.session().state() == Session::State::closed) {
    linger_until_ = std::min(linger_until_, now + kLinger);
    if (link_->flushed() || now >= linger_until_) {
      leave_network();
      return kNever;
    }
  }
  const bool spinning = now < spin_until_;
  if (spinning && !heard) std::this_thread::yield();
  return more_input || spinning ? now : std::min(deadline, linger_until_);
}

void Inlet::leave_network() {
  if (std::exchange(on_network_, false)) link_->close();
}

void Inlet::abandon() {
  leave_network();
  landing_.clear();
}

std::optional<Inlet::Arrival> Inlet::take() {
  if (landing_.empty() || !link_->mover().reached(landing_.front().placed_at)) return std::nullopt;
  const SlotId slot = landing_.pop().slot;
  const std::byte* lent = link_->lent(slot);
  return Arrival{slot, lent != nullptr ? lent : slots_.at(slot), &receiver_.record(slot)};
}

void Inlet::release(SlotId slot) {
  link_->release(slot);
  receiver_.release(slot);
}

}  // namespace framecast::mcast
