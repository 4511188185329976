// When a publisher's stock and burst queue are in use: see "Small frames" in docs/design.md.

#include "pipeline/publish/core.hpp"

namespace framecast::pipeline {
namespace {

constexpr Duration kLookEvery = std::chrono::microseconds(2);

}  // namespace

void PublisherCore::fill_stock() {
  if (!policy_.dense() || sleepers_ > 0) return;
  if (const std::uint64_t out = slots_taken_ - pending_.pushed(); out < stock_.capacity())
    stock_.fill(std::min<std::size_t>(stock_.capacity() - out, dispatcher_.slot_table().free()),
                [this] { return take_free_slot(); });
}

void PublisherCore::return_stock() {
  slots_taken_ -=
      stock_.lend_up_to(SIZE_MAX, [this](mcast::SlotId slot) { dispatcher_.slot_table().release(slot); });
}

// Subscribers on this host get a frame before `publish` returns, and a publisher that polls sends it by then.
bool PublisherCore::may_queue() const {
  return bursts_ && policy_.remote() && !policy_.busy_poll() && !ending_ && !stopped() &&
         dispatcher_.absent().empty() && (local_ == nullptr || !local_->has_subscribers());
}

bool PublisherCore::drain_burst() {
  return burst_.drain([this](const BurstQueue::Entry& entry) {
    pending_.push(entry.slot, payload(entry.slot), 0, false) = entry.info;
    ++stats_.published;
    stats_.bytes += entry.info.bytes;
  });
}

bool PublisherCore::shut_burst() {
  if (!burst_.is_open()) return false;
  burst_.shut();
  return drain_burst();
}

void PublisherCore::end_burst() {
  shut_burst();
  return_stock();
}

Time PublisherCore::tend_burst(Time now) {
  const bool over = !policy_.in_burst(now);
  const bool drained = (over || !may_queue()) && shut_burst();
  if (over || !dispatcher_.absent().empty()) return_stock();
  if (drained) return now;
  if (!burst_.is_open()) return kNever;
  fill_stock();  // Here, the slot table stays in this core's cache.
  return now + kLookEvery;
}

}  // namespace framecast::pipeline
