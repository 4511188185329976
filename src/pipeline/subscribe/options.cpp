#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "mcast/transports.hpp"
#include "pipeline/subscribe/subscriber_core.hpp"

namespace framecast::pipeline {
namespace {

using engine::refuse_if;

void check_slice(const SubscriberOptions& options) {
  control::check_limit("the number of sources", options.sources.size(), limits::kPublishers);
  refuse_if(!options.sources.empty() && options.delivery == Delivery::worker,
            "a worker must take each frame that it is given, and cannot choose sources");
  refuse_if(options.rows && options.bytes, "a subscriber keeps a range of rows or of bytes, and not both");
  for (const std::optional<Range>& range : {options.rows, options.bytes})
    refuse_if(range && range->end && *range->end <= range->first, "a range must end after its first");
}

void check_order(const SubscriberOptions& options) {
  check_positive("the patience", options.patience);
  refuse_if(options.ordered && options.delivery != Delivery::lossless,
            "an ordered subscriber must be lossless");
  refuse_if(options.ordered && options.early, "an ordered subscriber cannot be early");
}

}  // namespace

SubscriberOptions checked(SubscriberOptions options) {
  check_positive("silence_limit", options.silence_limit);
  check_positive("the deadline", options.deadline);
  refuse_if(options.restart_limit < Timeout::zero(), "restart_limit cannot be negative");
  slot_count(options.slots, 0);
  control::check_limit("the number of threads", options.threads, limits::kThreads);
  mcast::check_transport(options.transport);
  control::check_text("a group's name", options.group, limits::kNameBytes);
  control::check_limit("the number of attempts", options.attempts, limits::kAttempts);
  refuse_if(options.attempts == 0, "the number of attempts must be above zero");
  if (!options.group.empty() && is_lossy(options.delivery)) {
    engine::fail(ErrorCode::invalid_argument, "a member of a worker group cannot be {}",
                 to_string(options.delivery));
  }
  if (!options.group.empty()) options.delivery = Delivery::worker;
  check_slice(options);
  check_order(options);
  std::ranges::sort(options.sources);
  return options;
}

}  // namespace framecast::pipeline
