#pragma once

#include "mcast/rdma/registered_pool.hpp"
#include "mcast/udp/shared_sockets.hpp"
#include "pipeline/subscribe/connection.hpp"
#include "pipeline/subscribe/inbox.hpp"
#include "pipeline/subscribe/join_gate.hpp"
#include "pipeline/subscribe/pools.hpp"

namespace framecast::pipeline {

/// All that one try to join one publisher needs.
struct JoinPlan {
  std::shared_ptr<Runtime> runtime;
  std::shared_ptr<Inbox> inbox;
  SubscriberOptions options;
  control::Member subscriber;
  bool shareable = false;  ///< Frames must land in a window that other processes can map.
  std::string stream{};
  std::shared_ptr<Pools> pools = std::make_shared<Pools>();
  std::shared_ptr<JoinGate> gate = std::make_shared<JoinGate>();
  std::shared_ptr<mcast::udp::SocketPool> sockets = std::make_shared<mcast::udp::SocketPool>();
  std::shared_ptr<mcast::rdma::RegisteredPools> registered_pools =
      std::make_shared<mcast::rdma::RegisteredPools>();

  control::Member publisher{};
  std::size_t publishers = 1;  ///< Of the stream, when this one was found.
  std::shared_ptr<Run> run{};
  control::Grant grant{};
  std::shared_ptr<engine::Keyring> keys{};  ///< If that is sealed. They follow the registry.
  mcast::Interest interest{};
  std::string passed_over{};
  bool multicast_blocked = false;  ///< That is one reason in `passed_over`.
  std::function<void(mcast::Complaint)> on_complaint{};
  /// Puts it in the registry, or with no address takes it out again. Says whether the publisher is listed, if
  /// the registry answers.
  std::function<std::optional<bool>(const control::Invitation&)> invite{};
  bool called = false;       ///< The last connection came by the publisher's call.
  bool hung_up = false;      ///< The publisher has closed that connection.
  bool still_heard = false;  ///< Its packets still come, so it has only moved if nobody listens where it did.
  std::optional<engine::Address>
      via{};  ///< The last connection came from this one of the endpoint's alternatives.
  std::optional<std::uint32_t> suspect_rail{};  ///< The last connection seems to have failed there.
  bool needs_all_rails = false;                 ///< The last connection works, so nothing less will do.
  bool own_lane = false;  ///< The last connection was in a tree, which does not suit it.
};

/// The publisher as the registry now lists it, if it does and answers. Blocks.
std::optional<control::Member> look_up_publisher(const JoinPlan& plan);

/// The interest that the options describe, for frames of this size.
mcast::Interest interest_of(const SubscriberOptions& options, std::uint64_t subscriber,
                            std::size_t frame_bytes);

/// A connection that has started, or else where the publisher did not answer.
struct Joined {
  std::shared_ptr<Connection> connection;
  std::string silence{};
  bool gone = false;    ///< Nobody listens where it did.
  bool called = false;  ///< The publisher has called.
  Time asked_at{};      ///< Just before the hello that was answered.
  std::optional<engine::Address> via{};
};

/// Tries each transport that both ends allow, best first. Blocks. Throws if none can ever work.
/// One that resumes stops at the first that is silent, so that an outage does not leave it on a worse one. A
/// publisher that is out of reach is tried at its other addresses, and invited to call.
Joined join(JoinPlan plan, const std::stop_token& stop);

}  // namespace framecast::pipeline
