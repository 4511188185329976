#pragma once

#include "engine/loop.hpp"

namespace framecast::mcast {

/// What a stripe takes at either end, at most, for its first subscriber.
inline constexpr std::size_t kDescriptorsPerStripe = 6;

/// Runs one end's stripes, on threads other than that of its lead. Several may share one.
class StripeScheduler : Immovable {
 public:
  virtual ~StripeScheduler() = default;

  /// These three are as in `engine::Loop`, but the lead's own task may call them.
  virtual void add(std::size_t stripe, engine::Task& task) = 0;
  virtual void remove(std::size_t stripe, engine::Task& task) = 0;
  virtual void wake(std::size_t stripe, engine::Task& task) = 0;
  /// For any thread.
  virtual void wake_lead() = 0;
};

}  // namespace framecast::mcast
