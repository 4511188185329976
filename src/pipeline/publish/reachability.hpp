#pragma once

#include <atomic>
#include <deque>

#include "control/control.hpp"
#include "pipeline/locality.hpp"
#include "pipeline/publish/rdma_links.hpp"

namespace framecast::pipeline {

/// Keeps a publisher within its subscribers' reach. It lists the endpoints, follows an interface to a new
/// address, and calls the subscribers that cannot call. Thread-safe, once all senders have been added.
class Reachability : Immovable {
 public:
  /// `wake` is called, from any thread, when `act` has work.
  Reachability(const Routing& routing, std::string stream, std::function<void()> wake)
      : routing_(routing), stream_(std::move(stream)), wake_(std::move(wake)) {}

  void add(mcast::TransportSender& sender, Transport transport, bool unicast);
  /// Lists it with the endpoint that was added last.
  void add_lead(mcast::TransportSender& lead, std::uint32_t stripes);
  /// Follows the interface of `udp` or `tcp`. Returns whether that link should listen at every address.
  bool follow_sockets(const mcast::LinkSetup& setup);
  void follow_card(std::unique_ptr<RdmaLinks> links) { rdma_links_ = std::move(links); }
  /// Whether there is anything to follow.
  [[nodiscard]] bool needed() const { return follows_sockets_ || rdma_links_; }

  std::vector<control::Endpoint> endpoints();
  /// Call it each second, with the host's interfaces. Gives the endpoints that are open.
  std::vector<control::Endpoint> locate(const std::vector<engine::Interface>& present);
  /// Returns whether it will call.
  bool invite(const control::Invitation& invitation);
  void signal_news();
  /// For the thread that runs the senders: it moves them, and makes the calls.
  void act(Time now) {
    if (news_.load(std::memory_order_relaxed)) act_on_news(now);
  }
  /// For that thread too. Warns, once, if frames are multicast both whole and in stripes.
  void check_for_double_multicast();
  /// Ends the window's registration. Nothing else may be called afterwards.
  void close() { rdma_links_.reset(); }

 private:
  void list_alternatives(const std::vector<engine::Interface>& present);
  void act_on_news(Time now);
  void move_sockets(const engine::Interface& next);
  void announce_move(const engine::Interface& next, std::string_view transports);

  const Routing& routing_;
  std::string stream_;
  std::function<void()> wake_;
  std::vector<mcast::TransportSender*> senders_;
  std::vector<mcast::TransportSender*> leads_;
  std::vector<mcast::TransportSender*>
      multicasting_;                // The two of udp, if it has stripes, until the warning.
  bool follows_sockets_ = false;    // They are not on loopback.
  bool everywhere_ = false;         // `tcp` listens at every address.
  engine::Address first_address_;   // It returns to that subnet when it can.
  std::atomic<bool> news_ = false;  // In `move_to_`, `calls_` or `rdma_links_`.

  std::mutex mutex_;
  std::vector<control::Endpoint> endpoints_;  // By sender.
  engine::Interface interface_;               // Of the sockets.
  std::optional<engine::Interface> move_to_;
  std::vector<mcast::CallBack> calls_;
  std::deque<std::uint64_t> answered_;     // The secrets of the last invitations.
  std::unique_ptr<RdmaLinks> rdma_links_;  // Last, as its thread signals news.
};

}  // namespace framecast::pipeline
