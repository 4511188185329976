#include "mcast/outlet.hpp"

namespace framecast::mcast {
namespace {

SenderConfig configured(SenderConfig config, const SendLink& link) {
  link.configure(config);
  return config;
}

}  // namespace

Outlet::Outlet(std::unique_ptr<SendLink> link, const SenderConfig& config)
    : link_(std::move(link)), sender_(configured(config, *link_), *link_) {}

Time Outlet::run(Time now) {
  SendQueue& queue = link_->queue();
  const bool more_input = link_->poll(sender_, now);
  const Time timers = sender_.advance(now);
  const bool moved = queue.refill(sender_, now);
  const Time link = link_->flush(sender_, now);
  const Time staging = staging_.next(now, queue.staging(), moved);
  if (more_input || moved) return now;
  return std::min({timers, link, staging, queue.has_room() ? sender_.heartbeat_due() : kNever});
}

std::uint64_t Outlet::released_below() const {
  return std::min(sender_.released_below(), link_->queue().oldest_sequence());
}

}  // namespace framecast::mcast
