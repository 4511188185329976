#include "pipeline/publish/pending_queue.hpp"

namespace framecast::pipeline {
namespace {

// A stream that was busy probably will be again, and to ask costs as much as the fence.
constexpr int kFencesUnasked = 63;

}  // namespace

bool PendingQueue::needs_fence(const engine::StreamOrder& order) {
  if (const std::optional<bool> known = order.has_work()) return *known;
  if (const int unasked = unasked_.load(std::memory_order_relaxed); unasked > 0) {
    unasked_.store(unasked - 1, std::memory_order_relaxed);
  } else if (device_.idle(order.stream())) {
    return false;
  } else {
    unasked_ = kFencesUnasked;
  }
  return true;
}

void PendingQueue::fence(mcast::SlotId slot, engine::StreamOrder& order) {
  order.add(fences_->prepare(slot, order.stream()));
  order.flush();
  fences_->commit(slot);
}

bool PendingQueue::push(mcast::EventLog::Content stream_event) {
  if (stream_events_.size() >= limits::kUnreadMarkers || stream_event_bytes_ >= limits::kUnreadMarkerBytes)
    return false;
  stream_event_bytes_ += stream_event.metadata.size();
  stream_events_.push_back(
      {std::make_shared<const mcast::EventLog::Content>(std::move(stream_event)), pushed()});
  return true;
}

bool PendingQueue::dispatch(mcast::Dispatcher& dispatcher, mcast::local::LocalSender* local, Time now) {
  const std::uint64_t before = dispatched_;
  const bool allowed = dispatcher.absent().empty();
  const bool discarding = dispatcher.ending().has_value();
  awaits_gpu_ = false;
  for (;; ++dispatched_) {
    for (; allowed && !stream_events_.empty() && stream_events_.front().after <= dispatched_;
         stream_events_.pop_front()) {
      declare_void(dispatcher);
      stream_event_bytes_ -= stream_events_.front().content->metadata.size();
      dispatcher.post(stream_events_.front().content);
    }
    if (entries_.empty()) break;
    Entry& next = entries_.front();
    const bool sends = next.published && !discarding;
    if (sends && !allowed) break;
    next.fenced = next.fenced && !fences_->passed(next.frame.slot);
    const Origin::State origin =
        sends && !next.fenced ? origins_[next.frame.slot].state(epoch_) : Origin::State::whole;
    const bool whole = sends && origin == Origin::State::whole;
    awaits_gpu_ = next.fenced || origin == Origin::State::unknown ||
                  (whole && local != nullptr && !local->prepare(next.frame));
    if (awaits_gpu_) break;
    const mcast::FrameInfo& info = next.frame.info;
    if (next.published && local != nullptr) local->confirm(info.sequence, whole);
    if (sends && (whole || info.source != void_run_.source)) declare_void(dispatcher);
    if (whole) {
      dispatcher.dispatch(next.frame, now);
    } else {
      dispatcher.slot_table().release(next.frame.slot);
    }
    if (sends && !whole && void_run_.count++ == 0) {
      void_run_.sequence = info.sequence;
      void_run_.source = info.source;
    }
    origins_[next.frame.slot].clear();
    entries_.pop();
  }
  declare_void(dispatcher);
  if (!allowed && local != nullptr && local->has_early_subscribers()) confirm_ahead(*local);
  if (local != nullptr) local->pump_lazily(now);
  announce(dispatcher, local);
  return dispatched_ != before;
}

// Frames wait here while a required subscriber is missing. Those that are announced must not wait for that.
void PendingQueue::confirm_ahead(mcast::local::LocalSender& local) {
  for (std::size_t place = 0; !awaits_gpu_ && dispatched_ + place < local.announced(); ++place) {
    Entry& next = entries_[place];
    next.fenced = next.fenced && !fences_->passed(next.frame.slot);
    const Origin::State origin =
        next.fenced ? Origin::State::unknown : origins_[next.frame.slot].state(epoch_);
    awaits_gpu_ = origin == Origin::State::unknown;
    if (!awaits_gpu_ && next.published)
      local.confirm(next.frame.info.sequence, origin == Origin::State::whole);
  }
}

void PendingQueue::declare_void(mcast::Dispatcher& dispatcher) {
  if (void_run_.count == 0) return;
  void_run_.kind = mcast::StreamEvent::kind_of(Missed::Cause::broken);
  dispatcher.post(std::make_shared<const mcast::EventLog::Content>(
      mcast::EventLog::Content{std::exchange(void_run_, {}), {}}));
}

// A frame waits for the stream events before it, as it says how many those are.
void PendingQueue::announce(const mcast::Dispatcher& dispatcher, mcast::local::LocalSender* local) {
  if (local == nullptr || !local->has_early_subscribers() || !dispatcher.absent().empty()) return;
  local->announce(dispatched_, [this](std::uint64_t position) -> const Entry* {
    const bool known = position < (stream_events_.empty() ? pushed() : stream_events_.front().after);
    return known ? &entries_[position - dispatched_] : nullptr;
  });
}

}  // namespace framecast::pipeline
