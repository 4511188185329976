#pragma once

#include "engine/log.hpp"
#include "framecast/core/error.hpp"
#include "pipeline/publish/rail.hpp"

namespace framecast::pipeline {

/// A rail of `udp` or `tcp`. Its senders keep their ports at a new address.
class SocketRail final : public Rail {
 public:
  using Rail::Rail;

  void add(mcast::TransportSender& sender, Shape /*shape*/) override { senders_.push_back(&sender); }

  void check(const std::vector<engine::Interface>& present) override {
    const std::lock_guard lock(mutex_);
    const std::optional<engine::Interface> now = find(present);
    if (!now || !has_moved_to(*now) || setup_.interface.address.is_loopback()) return;
    move_to_ = now;
    wake();
  }

  bool install() override {
    const std::lock_guard lock(mutex_);
    const std::optional<engine::Interface> next = std::exchange(move_to_, std::nullopt);
    if (!next) return false;
    try {
      for (mcast::TransportSender* sender : senders_) sender->move_to(*next);
    } catch (const Error& error) {  // A new IPv6 address cannot be used for a second or two.
      engine::log_info("a publisher cannot move to " + next->address.host() + " yet: " + error.what());
      return false;
    }
    setup_.interface = *next;
    drop_stripes();
    return true;
  }

 private:
  std::vector<mcast::TransportSender*> senders_;
  std::optional<engine::Interface> move_to_;
};

}  // namespace framecast::pipeline
