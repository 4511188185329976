#pragma once

#include "engine/backoff.hpp"
#include "mcast/link.hpp"

namespace framecast::mcast {

/// A publisher's end of one transport: the protocol, driven over a link. One thread at a time.
class Outlet : Immovable {
 public:
  /// The link fills in its part of `config`.
  Outlet(std::unique_ptr<SendLink> link, const SenderConfig& config);

  /// Does what is due without blocking. Returns when to run again, unless the link's descriptor wakes first.
  Time run(Time now);

  /// Neither a subscriber nor the network card will read the slots of frames before this one.
  [[nodiscard]] std::uint64_t released_below() const;

  [[nodiscard]] const SendLink& link() const { return *link_; }
  Sender& sender() { return sender_; }

 private:
  std::unique_ptr<SendLink> link_;
  Sender sender_;
  engine::Backoff staging_;
};

}  // namespace framecast::mcast
