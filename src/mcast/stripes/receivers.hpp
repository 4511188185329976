#pragma once

#include "mcast/stripes/scheduler.hpp"
#include "mcast/stripes/targets.hpp"
#include "mcast/transport_receiver.hpp"

namespace framecast::mcast {

/// The stripes of one subscriber's connection. Its lead learns of each frame from a header, and finds it a
/// place. Only then do the stripes give credit for their parts of it. Its members are for the lead's thread.
class StripeReceivers : Immovable {
 public:
  /// Opens the link of the stripe that listens at a port, on that stripe's thread. It may block.
  using Opener =
      std::function<std::unique_ptr<ReceiveLink>(Stripe, std::uint16_t, std::shared_ptr<Placement>)>;

  /// They are the siblings of `any` that `config` names. That is the lead's, before its link has filled in
  /// its part.
  StripeReceivers(Stripe any, ReceiverConfig config, Opener opener,
                  std::unique_ptr<StripeScheduler> scheduler);
  ~StripeReceivers();

  /// Gives the stripes the lead's new frames, and the lead their finished ones and their troubles.
  void tend(Receiver& lead, Placement& placement, Time now);
  /// Has them leave the network. They wake the lead when they are `quiet`.
  void stop();
  /// Whether none will write a frame again.
  [[nodiscard]] bool quiet() const;
  void add_to(ReceiverCounters& counters) const;

 private:
  class One;

  void start(const Session& lead, const StripePorts& ports, Kept kept);
  void wake_all();
  void heed_troubles(Session& lead);

  const Stripe any_;
  const StripeRange taken_;
  ReceiverConfig config_;  // The stripes', once they have started.
  const Opener opener_;
  const std::unique_ptr<StripeScheduler> scheduler_;
  StripeTargets targets_;
  std::uint64_t finished_below_ = 0;
  std::uint64_t given_below_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::unique_ptr<One>> stripes_;
};

/// As `make_receiver`, for a link whose layout has these stripes.
std::unique_ptr<TransportReceiver> make_lead_receiver(std::unique_ptr<ReceiveLink> link,
                                                      ReceiverConfig config,
                                                      std::unique_ptr<StripeReceivers> stripes);

}  // namespace framecast::mcast
