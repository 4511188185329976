#include "pipeline/subscribe/join.hpp"

#include <fmt/format.h>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "pipeline/subscribe/attempt.hpp"
#include "pipeline/subscribe/detour.hpp"

namespace framecast::pipeline {
namespace {

using engine::fail;

constexpr std::uint32_t kWorkerSlots = 2;
// One held, one waiting and two on their way.
constexpr std::uint32_t kFewestLossySlots = 4;

void check_suits(const SubscriberOptions& options, const Description& description) {
  control::check_description(description);
  const std::vector<std::size_t>& shape = options.shape.empty() ? description.shape : options.shape;
  if (options.dtype.value_or(description.dtype) != description.dtype || shape != description.shape) {
    fail(ErrorCode::conflict, "the expected frame description, {}[{}], conflicts with the stream's ({})",
         to_string(options.dtype.value_or(description.dtype)), fmt::join(shape, ","), to_string(description));
  }
}

// Of two rdma endpoints, a subscriber tries the one that suits its card, and RC if it could not join the
// group or hears nothing of it.
bool is_spare(const JoinPlan& plan, const control::Endpoint& endpoint, bool group_refused) {
  const auto& endpoints = plan.publisher.endpoints;
  if (std::ranges::count(endpoints, endpoint.transport, &control::Endpoint::transport) < 2) return false;
  try {
    const Locality locality = locality_for(plan, endpoint);
    return endpoint.unicast == (locality.card.empty() || (locality.multicasts && !group_refused));
  } catch (const Error&) {
    return endpoint.unicast;
  }
}

bool has_route(const JoinPlan& plan, const control::Endpoint& endpoint) try {
  locality_for(plan, endpoint);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace

std::optional<control::Member> look_up_publisher(const JoinPlan& plan) try {
  for (const control::Stream& stream : plan.runtime->control().list(plan.stream)) {
    const auto found = std::ranges::find(stream.publishers, plan.publisher.id, &control::Member::id);
    if (found != stream.publishers.end()) return *found;
  }
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

mcast::Interest interest_of(const SubscriberOptions& options, std::uint64_t subscriber,
                            std::size_t frame_bytes) {
  std::uint32_t slots = slot_count(options.slots, frame_bytes);
  if (options.delivery == Delivery::worker && options.slots == 0) slots = kWorkerSlots;
  return {.subscriber = subscriber,
          .delivery = options.delivery,
          .slots = is_lossy(options.delivery) ? std::max(slots, kFewestLossySlots) : slots,
          .deadline_ns = options.deadline.count(),
          .history = static_cast<std::uint32_t>(std::min(options.history, limits::kSlots)),
          .attempts = static_cast<std::uint16_t>(options.attempts)};
}

Joined join(JoinPlan plan, const std::stop_token& stop) {
  check_suits(plan.options, plan.run->shown());
  const std::shared_ptr<void> turn = plan.gate->enter(stop);
  if (!turn) return {nullptr, "in time"};
  if (plan.called) return join_by_invitation(plan, stop);
  if (plan.via) return rejoin_via(plan, *plan.via, stop);
  const bool resumes = plan.interest.resume_sequence != mcast::kNoSequence;
  std::optional<Error> error;
  Joined unanswered{nullptr, "", true};
  std::vector<std::string_view> offered;
  bool group_refused = false;
  std::string uncalled;
  for (const control::Endpoint& endpoint : plan.publisher.endpoints) {
    if (is_spare(plan, endpoint, group_refused)) continue;
    offered.push_back(to_string(endpoint.transport));
    if (!permits(plan.options.transport, endpoint.transport)) continue;
    std::string why;
    bool out_of_reach = true;
    try {
      Joined joined = join_at(plan, endpoint, stop);
      const bool last = endpoint.transport == Transport::local || resumes;
      // RDMA's connection manager takes longer to repeat a lost request than a try lasts.
      if (endpoint.transport == Transport::rdma && !joined.connection && !joined.gone && !last &&
          !stop.stop_requested()) {
        joined = join_at(plan, endpoint, stop);
      }
      if (joined.connection || last || stop.stop_requested()) return joined;
      unanswered = {nullptr, joined.silence, unanswered.gone && joined.gone};
      why = "the publisher cannot be reached " + joined.silence;
    } catch (const Error& failure) {
      why = failure.what();
      // On RoCE a join always succeeds, and only silence shows that the fabric has no multicast.
      const bool blocked = failure.cause() == ErrorCause::no_multicast;
      const bool no_group = failure.code() == ErrorCode::unavailable || blocked;
      plan.multicast_blocked = plan.multicast_blocked || blocked;
      group_refused = endpoint.transport == Transport::rdma && no_group;
      out_of_reach = !has_route(plan, endpoint);
      const bool repeated = plan.passed_over.find(why) != std::string::npos;
      if (!repeated || !error) error.emplace(failure.code(), why + plan.passed_over);
      if (repeated) why = "the same";
    }
    plan.passed_over += fmt::format("; not {}: {}", to_string(endpoint.transport), why);
    // At once, as a new publisher waits only so long for its subscribers.
    if (!out_of_reach || endpoint.transport == Transport::rdma || endpoint.transport == Transport::local ||
        !uncalled.empty() || resumes || !may_detour(plan))
      continue;
    Joined joined = join_by_detour(plan, stop);
    if (joined.connection || stop.stop_requested()) return joined;
    uncalled = joined.silence;
  }
  if (!unanswered.silence.empty()) return {nullptr, unanswered.silence + uncalled, unanswered.gone};
  if (error) {
    throw Error(error->code(), error->what() + uncalled,
                plan.multicast_blocked ? ErrorCause::no_multicast : error->cause());
  }
  fail(ErrorCode::unavailable, "its publisher offers {}, not {}", fmt::join(offered, ", "),
       to_string(plan.options.transport));
}

}  // namespace framecast::pipeline
