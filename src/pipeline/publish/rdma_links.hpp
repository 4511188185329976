#pragma once

#include <mutex>
#include <thread>

#include "mcast/transport_sender.hpp"

namespace framecast::pipeline {

/// Keeps a publisher's rdma senders on their interface. It opens new links for them when its address is
/// replaced, or its card comes back. That blocks, so it has a thread for it. Thread-safe.
class RdmaLinks : Immovable {
 public:
  /// `wake` is called, from any thread, when `install` has work.
  RdmaLinks(mcast::LinkSetup setup, std::optional<unsigned> node, std::function<void()> wake)
      : setup_(std::move(setup)),
        first_address_(setup_.interface.address),
        node_(node),
        wake_(std::move(wake)) {}

  /// Only before the first `check`.
  void add(mcast::TransportSender& sender, bool unicast) {
    senders_.push_back({&sender, unicast, sender.endpoint()});
  }

  /// Call it each second, with the host's interfaces. Never blocks.
  void check(const std::vector<engine::Interface>& present);
  /// For the thread that runs the senders. It may block briefly. Gives their interface, if any has a new
  /// link.
  std::optional<engine::Interface> install();

 private:
  struct Served {
    mcast::TransportSender* sender;
    bool unicast;
    mcast::Endpoint first;
    bool open = true;
    std::optional<std::unique_ptr<mcast::SendLink>> next{};  ///< Null closes its link.
  };

  static std::unique_ptr<mcast::SendLink> open_link(mcast::LinkSetup setup, const Served& served);
  void reopen(mcast::LinkSetup setup, bool all);

  std::mutex mutex_;
  mcast::LinkSetup setup_;  // It has no window while the card is gone.
  engine::Address first_address_;
  std::optional<unsigned> node_;
  std::function<void()> wake_;
  std::vector<Served> senders_;
  bool due_ = false;  // There is something to install.
  bool opening_ = false;
  std::string trouble_;
  std::jthread opener_;
};

}  // namespace framecast::pipeline
