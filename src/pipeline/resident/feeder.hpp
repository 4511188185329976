#pragma once

#include "framecast/core/resident_link.hpp"
#include "pipeline/resident/losses.hpp"
#include "pipeline/subscribe/core.hpp"

namespace framecast::pipeline {

/// Lists a subscriber's frames for a resident kernel, and releases them when it has. The kernel may find a
/// frame before it is listed, since the publisher keeps every frame for a lossless subscriber.
class Feeder : Immovable {
 public:
  /// Throws unless the subscriber suits. `control` and `losses` outlive this.
  Feeder(std::shared_ptr<SubscriberCore> core, detail::Control& control, Losses& losses);
  /// The kernel must have returned. A lossless subscriber gets back the frames that it did not release.
  ~Feeder();

  [[nodiscard]] detail::Feed link() const;
  /// Returns whether it did anything. Throws if a second publisher comes.
  bool poll();
  /// Throws if the kernel may have found a frame that the publisher has not kept for it.
  void check_kept() const;
  /// Present once the input has no more frames.
  [[nodiscard]] const std::optional<Result<>>& end() const { return end_; }

 private:
  [[nodiscard]] detail::Listed* listed() const { return reinterpret_cast<detail::Listed*>(ring_.data()); }
  void list(mcast::SlotId id, bool direct);

  std::shared_ptr<SubscriberCore> core_;
  std::shared_ptr<Connection> connection_;
  detail::Control& control_;
  Losses& losses_;
  mcast::TransportReceiver::KernelRoute route_;
  std::size_t most_;
  engine::Buffer ring_;
  engine::Fifo<mcast::SlotId> held_;
  std::vector<Delivered> taken_;
  std::uint32_t listed_ = 0;
  std::optional<std::uint64_t> next_direct_;  // The kernel looks for frames by itself, from this one on.
  std::optional<Result<>> end_;
};

}  // namespace framecast::pipeline
