#include "pipeline/subscribe/event_merger.hpp"

#include <fmt/format.h>

#include "engine/log.hpp"

namespace framecast::pipeline {

void EventMerger::absorb() {
  constexpr std::size_t kMaxQueued = 64;  // The rest wait in the connection, which has a limit.
  absorb(*failover_.current(), from_current_, kMaxQueued);
  if (Connection* successor = failover_.successor()) absorb(*successor, from_successor_, kMaxQueued);
}

void EventMerger::before_hand_over() {
  absorb(*failover_.current(), from_current_, SIZE_MAX);
  from_current_ = from_successor_;
}

void EventMerger::absorb(Connection& connection, std::uint32_t& number, std::size_t most) {
  std::deque<mcast::WholeEvent>& whole_events = connection.news().whole_events;
  for (; !whole_events.empty() && queue_.size() < most; whole_events.pop_front(), ++number) {
    const std::int32_t ahead = mcast::distance(next_ + static_cast<std::uint32_t>(queue_.size()), number);
    const Connection::News& current = failover_.current()->news();
    const bool alone =
        &connection != failover_.successor() || (current.ending && current.whole_events.empty());
    if (ahead > 0 && (!queue_.empty() || !alone)) return;
    if (ahead > 0) {
      engine::log_warning(fmt::format("{}: {} markers were lost in an outage", stream_, ahead));
      lost_ += static_cast<std::uint64_t>(ahead);
      next_ = number;
    }
    connection.news().whole_event_bytes -= whole_events.front().bytes;
    if (ahead >= 0) queue_.push_back({std::move(whole_events.front()), &connection});
  }
}

mcast::WholeEvent EventMerger::pop() {
  mcast::WholeEvent whole_event = std::move(queue_.front().whole_event);
  queue_.pop_front();
  ++next_;
  return whole_event;
}

}  // namespace framecast::pipeline
