#pragma once

#include <thread>

#include "pipeline/publish/rail.hpp"

namespace framecast::pipeline {

/// A rail of `rdma`. It opens new links for its senders when its address is replaced, or its card comes back.
/// That blocks, so it has a thread for it. Its setup has no window while the card is gone.
class RdmaRail final : public Rail {
 public:
  using Rail::Rail;

  void add(mcast::TransportSender& sender, Shape shape) override {
    senders_.push_back({&sender, std::move(shape), sender.endpoint()});
  }
  void check(const std::vector<engine::Interface>& present) override;
  bool install() override;

 private:
  struct Served {
    mcast::TransportSender* sender;
    Shape shape;
    mcast::Endpoint first;
    bool open = true;
    std::optional<std::unique_ptr<mcast::SendLink>> next{};  ///< Null closes its link.
  };

  static std::unique_ptr<mcast::SendLink> open_link(mcast::LinkSetup setup, const Served& served);
  void reopen(mcast::LinkSetup setup, bool all);

  std::vector<Served> senders_;
  bool due_ = false;  // There is something to install.
  bool opening_ = false;
  std::string trouble_;
  std::jthread opener_;
};

}  // namespace framecast::pipeline
