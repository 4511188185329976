#include "pipeline/resident/feeder.hpp"

#include "engine/fail.hpp"
#include "pipeline/stepper.hpp"

namespace framecast::pipeline {
namespace {

using engine::fail;

// One that the kernel has, and one that waits. More would only grow stale.
constexpr std::size_t kLossyFrames = 2;

std::shared_ptr<Connection> connection_of(SubscriberCore& core) {
  std::shared_ptr<Connection> connection = core.sole_connection();
  if (!connection)
    fail(ErrorCode::invalid_argument,
         "a resident kernel's input must have joined one publisher, and cannot be ordered; wait for its "
         "description");
  if (core.early()) fail(ErrorCode::invalid_argument, "a resident kernel's input cannot be early");
  engine::refuse_if(connection->sliced() || core.chooses_sources(),
                    "a resident kernel's input cannot be a slice");
  return connection;
}

mcast::TransportReceiver::KernelRoute route_of(const Connection& connection) {
  const auto route = connection.receiver().kernel_route();
  if (!route)
    fail(ErrorCode::unavailable, "a resident kernel must read its input in place, by local, and this has {}",
         connection.path().why);
  if (route->time_sliced)
    fail(ErrorCode::unavailable, "a resident kernel's publisher is another process on the same GPU{}",
         mcast::local::kNeedsMps);
  return *route;
}

}  // namespace

// It takes no frame that the receiver would copy, as it does the last of a window.
Feeder::Feeder(std::shared_ptr<SubscriberCore> core, detail::Control& control, Losses& losses)
    : core_(std::move(core)),
      connection_(connection_of(*core_)),
      control_(control),
      losses_(losses),
      route_(route_of(*connection_)),
      most_(std::min<std::size_t>({is_lossy(core_->delivery()) ? kLossyFrames : SIZE_MAX,
                                   connection_->slots(), std::max(connection_->welcome().slots - 1, 1U)})),
      ring_(core_->device().allocate_words(route_.entries * sizeof(detail::Listed))),
      held_(most_) {
  taken_.reserve(most_);
}

Feeder::~Feeder() {
  const std::uint32_t released = std::atomic_ref(control_.released);
  for (; !held_.empty() && mcast::distance(released, listed_) > 0; --listed_) {
    // A worker's frames had better go to another, and a lossy reader's would grow stale.
    const mcast::SlotId id = held_.pop_back();
    core_->delivery() == Delivery::lossless ? core_->put_back({connection_, id})
                                            : connection_->release_now(id, false);
  }
  while (!held_.empty()) connection_->release_now(held_.pop(), true);
}

detail::Feed Feeder::link() const {
  return {&control_,
          listed(),
          static_cast<std::uint32_t>(std::countr_zero(route_.entries)),
          reinterpret_cast<const detail::Entry*>(route_.ring),
          route_.window,
          route_.stride,
          nullptr};
}

void Feeder::list(mcast::SlotId id, bool direct) {
  const mcast::TransportReceiver::Arrival& frame = connection_->held(id);
  detail::Listed& next = listed()[listed_ & (route_.entries - 1)];
  next.data = frame.payload;
  next.sequence = frame.info->sequence;
  next.lost = losses_.total();
  next.direct = direct ? 1 : 0;
  next.entry.bytes = frame.info->bytes;
  next.entry.index = frame.info->index;
  std::atomic_ref(next.entry.stamp).store(++listed_, std::memory_order_release);
  held_.push(id);
  if (direct || next_direct_) next_direct_ = next.sequence + 1;
}

void Feeder::check_kept() const {
  const mcast::TransportReceiver& receiver = connection_->receiver();
  if (next_direct_ && receiver.kernel_route().value_or(route_).withdrawn &&
      receiver.known_below() > *next_direct_)
    fail(ErrorCode::failed,
         "a resident kernel's input was closed, or dropped by its publisher, before frame {}", *next_direct_);
}

bool Feeder::poll() {
  check_kept();
  const std::uint32_t released = std::atomic_ref(control_.released).load(std::memory_order_acquire);
  bool moved = false;
  for (; !held_.empty() && mcast::distance(listed_ - static_cast<std::uint32_t>(held_.size()), released) > 0;
       moved = true)
    connection_->release_now(held_.pop(), true);
  if (end_ || held_.size() == most_) return moved;
  const Result<> got = core_->receive(most_ - held_.size(), true, {},
                                      [&](Delivered&& item) { taken_.push_back(std::move(item)); });
  if (got.outcome() >= Outcome::ended) end_ = got;
  const bool direct = got && connection_->receiver().kernel_route().value_or(route_).direct;
  bool stranger = false;
  for (const Delivered& item : taken_) {
    if (const std::optional<Event>& event = item.event) {
      if (event->missed.count > 0 && event->missed.lost() && is_passed_on(*event, core_->delivery()))
        losses_.add(event->missed.count, event->source, event->missed.cause);
      continue;
    }
    stranger = stranger || item.connection != connection_;
    stranger ? item.connection->release_now(item.id, false) : list(item.id, direct);
  }
  taken_.clear();
  if (stranger)
    fail(ErrorCode::conflict, "a resident kernel reads one run of one publisher, and another has come");
  return moved || got;
}

}  // namespace framecast::pipeline
