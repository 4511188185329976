#pragma once

#include "pipeline/subscribe/failover.hpp"

namespace framecast::pipeline {

/// One publisher's stream events, each once and in order, though two connections bring the same ones during a
/// failover.
class EventMerger {
 public:
  struct Queued {
    mcast::WholeEvent whole_event;
    const Connection* from;
  };

  /// `first` is the number of the current connection's first event. The other arguments outlive it.
  EventMerger(const std::string& stream, const Failover& failover, std::uint32_t first)
      : stream_(stream), failover_(failover), next_(first), from_current_(first) {}

  /// Takes what the connections have, as far as there is room.
  void absorb();
  /// Call it when the failover has a new successor.
  void on_successor() { from_successor_ = failover_.successor()->start().stream_events; }
  /// Call it just before the successor takes over.
  void before_hand_over();

  /// Null if none waits.
  [[nodiscard]] const Queued* front() const { return queue_.empty() ? nullptr : &queue_.front(); }
  mcast::WholeEvent pop();
  /// Whether an event that has yet to be popped comes before this frame.
  [[nodiscard]] bool precedes(const mcast::FrameInfo& frame) const {
    return mcast::distance(next_, frame.stream_events) > 0;
  }
  /// The number at which a successor should start. The current connection keeps those that it already has.
  [[nodiscard]] std::uint32_t resume_at() const {
    return from_current_ + static_cast<std::uint32_t>(failover_.current()->news().whole_events.size());
  }
  /// How many came by neither connection.
  [[nodiscard]] std::uint64_t lost() const { return lost_; }

 private:
  void absorb(Connection& connection, std::uint32_t& number, std::size_t most);

  const std::string& stream_;
  const Failover& failover_;
  std::deque<Queued> queue_;
  std::uint32_t next_;          // The number of the first in the queue.
  std::uint32_t from_current_;  // And of the first that each connection has.
  std::uint32_t from_successor_ = 0;
  std::uint64_t lost_ = 0;
};

}  // namespace framecast::pipeline
