#include "pipeline/publish/pending_queue.hpp"

namespace framecast::pipeline {
namespace {

// A stream that was busy probably will be again, and to ask costs as much as the fence.
constexpr int kFencesUnasked = 63;

}  // namespace

bool PendingQueue::fence(mcast::SlotId slot, CudaStream stream) {
  if (const int unasked = unasked_.load(std::memory_order_relaxed); unasked > 0) {
    unasked_.store(unasked - 1, std::memory_order_relaxed);
  } else if (device_.idle(stream)) {
    return false;
  } else {
    unasked_ = kFencesUnasked;
  }
  fences_->record(slot, stream);
  return true;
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
      stream_event_bytes_ -= stream_events_.front().content->metadata.size();
      dispatcher.post(stream_events_.front().content);
    }
    if (entries_.empty()) break;
    Entry& next = entries_.front();
    const bool sends = next.published && !discarding;
    if (sends && !allowed) break;
    next.fenced = next.fenced && !fences_->passed(next.frame.slot);
    awaits_gpu_ = next.fenced || (sends && local != nullptr && !local->prepare(next.frame));
    if (awaits_gpu_) break;
    if (sends) {
      dispatcher.dispatch(next.frame, now);
    } else {
      dispatcher.slot_table().release(next.frame.slot);
    }
    entries_.pop();
  }
  if (local != nullptr) local->pump(now);
  return dispatched_ != before;
}

}  // namespace framecast::pipeline
