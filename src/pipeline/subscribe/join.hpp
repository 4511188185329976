#pragma once

#include "pipeline/subscribe/feed.hpp"

namespace framecast::pipeline {

/// All that one try to join one publisher needs.
struct JoinPlan {
  std::shared_ptr<Runtime> runtime;
  std::shared_ptr<Inbox> inbox;
  SubscriberOptions options;
  control::Member subscriber;
  bool shareable = false;  ///< Frames must land in a window that other processes can map.

  control::Member publisher{};
  Description description{};
  control::Grant grant{};
  mcast::Interest interest{};
  std::string passed_over{};
  std::function<void(Transport, const char*)> on_complaint{};
};

/// The interest that the options describe, for frames of this size.
mcast::Interest interest_of(const SubscriberOptions& options, std::uint64_t subscriber,
                            std::size_t frame_bytes);

/// A feed that has started, or else where the publisher did not answer.
struct Joined {
  std::shared_ptr<Feed> feed;
  std::string silence{};
  bool gone = false;  ///< It was on this host, and is no longer.
};

/// Tries each transport that both ends allow, best first. Blocks. Throws if none can ever work.
Joined join(JoinPlan plan, const std::stop_token& stop);

}  // namespace framecast::pipeline
