#pragma once

#include <atomic>
#include <deque>

#include "control/control.hpp"
#include "pipeline/locality.hpp"
#include "pipeline/publish/rail.hpp"

namespace framecast::pipeline {

/// Keeps a publisher within its subscribers' reach. It lists the endpoints, has the rails follow their
/// interfaces, and calls the subscribers that cannot call. Thread-safe, once all senders have been added.
class Reachability : Immovable {
 public:
  /// `wake` is called, from any thread, when `act` has work.
  Reachability(const Routing& routing, std::string stream, std::function<void()> wake)
      : routing_(routing), stream_(std::move(stream)), wake_(std::move(wake)) {}

  /// Whether a link of this transport should listen at every address.
  [[nodiscard]] bool listens_everywhere(const mcast::LinkSetup& setup) const;
  /// Call it before `add`.
  void mark_sealed() { sealed_ = true; }
  /// `leads` are its leads, one for each spread, if it offers stripes like this one.
  void add(mcast::TransportSender& sender, Transport transport, bool unicast = false,
           std::vector<mcast::TransportSender*> leads = {}, mcast::Stripe stripe = {0, 0});
  void follow(std::shared_ptr<Rail> rail);
  /// Whether there is anything to follow.
  [[nodiscard]] bool needed() const { return socket_marking_ || follows_card_; }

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
  /// For that thread too. Warns, once, if one transport multicasts each frame more than once.
  void check_for_double_multicast();
  /// Ends the window's registration. Nothing else may be called afterwards.
  void close() { rails_.clear(); }

 private:
  struct Listed {
    mcast::TransportSender* sender;
    std::vector<mcast::TransportSender*> leads;
    control::Endpoint endpoint;
  };

  void refresh(Listed& listed) const;
  void list_alternatives(const std::vector<engine::Interface>& present);
  void act_on_news(Time now);

  const Routing& routing_;
  std::string stream_;
  std::function<void()> wake_;
  std::optional<engine::Marking> socket_marking_;  // If it has sockets that are not on loopback.
  bool sealed_ = false;
  bool follows_card_ = false;
  bool everywhere_ = false;  // `tcp` listens at every address.
  bool warned_ = false;
  std::atomic<bool> news_ = false;  // In `calls_` or `rails_`.

  std::mutex mutex_;
  std::vector<Listed> listed_;
  std::vector<mcast::CallBack> calls_;
  std::deque<std::uint64_t> answered_;        // The secrets of the last invitations.
  std::vector<std::shared_ptr<Rail>> rails_;  // Last, as their threads signal news.
};

}  // namespace framecast::pipeline
