#pragma once

#include "framecast/core/resident_link.hpp"
#include "pipeline/resident/losses.hpp"

namespace framecast::pipeline {

/// Lends a publisher's slots to a resident kernel ahead of its need, and publishes them when it has filled
/// them.
class SlotLender : Immovable {
 public:
  /// Throws unless the publisher suits. `control` and `losses` outlive this.
  SlotLender(std::shared_ptr<PublisherCore> core, detail::Control& control, Losses& losses,
             CudaStream stream);
  /// The kernel must have returned.
  ~SlotLender();

  [[nodiscard]] detail::Window link() const { return link_; }
  /// Each returns whether it did anything, and throws if the publisher has ended or failed.
  /// `check` comes between the kernel's publishing of a frame and the host's.
  bool publish(const std::function<void()>& check);
  bool lend();

 private:
  std::shared_ptr<PublisherCore> core_;
  Losses& losses_;
  CudaStream stream_;
  std::size_t most_;
  engine::Buffer rings_;
  detail::Window link_{};
  engine::Fifo<mcast::SlotId> lent_;
  std::optional<mcast::SlotId> set_aside_;  // It lies in the spare place, where the kernel would not look.
  std::uint64_t published_ = 0;
  std::uint32_t entries_ = 0;  // Of the kernel's: frames, and runs of lost ones.
};

}  // namespace framecast::pipeline
