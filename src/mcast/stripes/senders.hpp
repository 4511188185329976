#pragma once

#include "engine/shown.hpp"
#include "mcast/stripes/scheduler.hpp"
#include "mcast/transport_sender.hpp"

namespace framecast::mcast {

/// The stripes of one of a publisher's transports. They have no thread and no link until a subscriber has
/// come to their lead. Its members are for the lead's thread, but for `wake_lead`.
class StripeSenders final : public StripeHub {
 public:
  /// Opens a stripe's link, on that stripe's thread. It may block.
  using Opener = std::function<std::unique_ptr<SendLink>(Stripe)>;

  /// They are the siblings of `any`. `config` is the lead's.
  StripeSenders(Stripe any, const MembershipConfig& config, Opener opener,
                std::unique_ptr<StripeScheduler> scheduler);
  ~StripeSenders() override;

  std::optional<StripePorts> ports() override;
  void wake_stripes() override;
  void wake_lead() override { scheduler_->wake_lead(); }

  /// Throws what a stripe has thrown while it ran.
  void check() const;
  void add_to(SenderCounters& counters) const;
  /// For a stripe whose interface has changed. Its subscribers join again, which opens a new link.
  void drop_link(std::uint32_t stripe);

 private:
  class One;

  const Stripe any_;
  const MembershipConfig config_;
  const Opener opener_;
  const std::unique_ptr<StripeScheduler> scheduler_;
  std::vector<std::unique_ptr<One>> stripes_;
};

/// As `make_sender`, for a link whose layout has these stripes.
std::unique_ptr<TransportSender> make_lead_sender(std::unique_ptr<SendLink> link, const SenderConfig& config,
                                                  Dispatcher& dispatcher,
                                                  std::unique_ptr<StripeSenders> stripes);

}  // namespace framecast::mcast
