#pragma once

#include "mcast/protocol/lanes.hpp"

namespace framecast::mcast {

/// The lanes of one stripe. Each follows one of the lead's, and carries this stripe's part of its frames.
/// The lead judges subscribers, by what the stripes report of them.
class StripeLanes final : public Lanes {
 public:
  StripeLanes(const SenderConfig& config, SenderPort& port);
  ~StripeLanes() override;

  bool exchange(std::uint64_t finished_batches, Time now) override;

 private:
  void greet(PeerId id, const Hello& hello) override;
  bool may_admit(PeerId id) override;
  [[nodiscard]] bool own_cursor(Delivery /*delivery*/) const override { return false; }
  void admit(PeerId id, Reader& reader, Start& start, Time now) override;
  [[nodiscard]] bool unwanted(PeerId id) const override;
  [[nodiscard]] Standing standing(PeerId /*id*/) const override { return {}; }
  void forget(PeerId id) override;
  void attach(Lane& lane, std::shared_ptr<LaneFeed> feed);
  void follow(Lane& lane, const LaneFeed& feed) const;

  StripeHub& hub_;
  std::size_t stripe_;
  std::map<Lane*, std::shared_ptr<LaneFeed>> feeds_;
};

}  // namespace framecast::mcast
