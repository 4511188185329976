#include "pipeline/subscribe/join.hpp"

#include <fmt/format.h>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "mcast/local/inlet.hpp"
#include "mcast/transports.hpp"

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

mcast::ReceiverConfig config_for(const JoinPlan& plan, const control::Endpoint& endpoint) {
  return {.identity = {plan.grant.key, plan.publisher.id},
          .ticket = plan.grant.ticket,
          .name = plan.subscriber.name,
          .interest = plan.interest,
          .group = plan.options.group,
          .silence_limit = plan.options.silence_limit,
          .own_lane = plan.interest.delivery == Delivery::worker,
          .can_move = permits(plan.options.transport, Transport::tcp) &&
                      endpoint.transport != Transport::tcp && !endpoint.unicast &&
                      plan.publisher.endpoints.back().transport == Transport::tcp,
          .outlasts = is_lossy(plan.interest.delivery)};
}

mcast::local::Opening open_local(const JoinPlan& plan, engine::Device& device, const Window& window) {
  return mcast::local::open_inlet(
      {.device = &device,
       .open_device = [runtime = plan.runtime.get()](Memory memory) -> engine::Device& {
         return runtime->device(memory);
       },
       .bell = plan.inbox->fd(),
       .frame_bytes = plan.description.frame_bytes,
       .control_bytes = plan.description.control_bytes,
       .slots = {window.slots.data, window.slots.stride, plan.interest.slots}},
      config_for(plan, {Transport::local}));
}

std::unique_ptr<mcast::Inlet> open_remote(const JoinPlan& plan, const control::Endpoint& endpoint,
                                          const Site& site, engine::Device& device, const Window& window) {
  const mcast::ReceiverConfig config = config_for(plan, endpoint);
  mcast::LinkSetup setup{.transport = endpoint.transport,
                         .device = &device,
                         .slots = window.slots,
                         .frame_bytes = plan.description.frame_bytes,
                         .control_bytes = plan.description.control_bytes,
                         .require_gpu_direct = plan.options.require_gpu_direct,
                         .own_lane = config.own_lane,
                         .in_slots = plan.shareable,
                         .unicast = endpoint.unicast};
  plan.runtime->place(setup, site, Direction::receive, plan.grant);
  return mcast::make_inlet(mcast::open_receive_link(setup, {endpoint.address, endpoint.packet_bytes}),
                           window.slots, config);
}

Site site_for(const JoinPlan& plan, const control::Endpoint& endpoint) {
  const std::string gpu = plan.runtime->device(plan.options.memory).bus_address();
  if (endpoint.transport == Transport::local) return {.node = node_of_gpu(gpu)};
  return choose_site(plan.runtime->routing(), gpu, Direction::receive, endpoint.address,
                     endpoint.transport == Transport::rdma);
}

// Of two rdma endpoints, a subscriber tries the one that suits its card, and RC if it could not join
// the group.
bool is_spare(const JoinPlan& plan, const control::Endpoint& endpoint, bool group_refused) {
  const auto& endpoints = plan.publisher.endpoints;
  if (std::ranges::count(endpoints, endpoint.transport, &control::Endpoint::transport) < 2) return false;
  try {
    const Site site = site_for(plan, endpoint);
    return endpoint.unicast == (site.card.empty() || (site.multicasts && !group_refused));
  } catch (const Error&) {
    return endpoint.unicast;
  }
}

Joined join_by(const JoinPlan& plan, const control::Endpoint& endpoint, const std::stop_token& stop,
               bool again = false) {
  const bool local = endpoint.transport == Transport::local;
  const bool same_network = plan.publisher.network == plan.subscriber.network;
  if (!local && endpoint.address.is_loopback() && !same_network) {
    fail(ErrorCode::unreachable,
         "its publisher on {} keeps to that host's loopback; give it an interface to send on",
         engine::quote(plan.publisher.host));
  }
  engine::Device& device = plan.runtime->device(plan.options.memory);
  const Site site = site_for(plan, endpoint);
  const engine::NodeScope near(site.node);
  Window window;
  if (!local || plan.shareable) {
    window = Window::allocate(device, plan.description.frame_bytes, plan.interest.slots, plan.shareable);
  }
  auto [inlet, listening] = local ? open_local(plan, device, window)
                                  : mcast::local::Opening{open_remote(plan, endpoint, site, device, window)};
  if (!inlet && (same_network || listening)) return {nullptr, "on its local socket", !listening};
  if (!inlet)
    fail(ErrorCode::unavailable, "the publisher is on another host, or in another network namespace");

  auto feed = std::make_shared<Feed>(Feed::Parts{
      plan.runtime, plan.inbox, &device, plan.publisher.id, plan.interest.slots, std::move(window),
      std::move(inlet), plan.passed_over, plan.on_complaint, plan.stream, site.node});
  const std::optional<Feed::Ending> ending = feed->await_start(stop);
  if (!ending) return {std::move(feed)};
  // Probes can also be missed by bad luck, which must not be final where there is no other way.
  const bool unheard = ending->cause == mcast::Session::Cause::silent;
  if (unheard && !again && !config_for(plan, endpoint).can_move) {
    feed.reset();
    return join_by(plan, endpoint, stop, true);
  }
  if (unheard || ending->cause == mcast::Session::Cause::failed)
    throw Error(ErrorCode::unreachable, ending->why);
  return {nullptr,
          local ? "on its local socket" : fmt::format("at {} ({})", endpoint.address.text(), ending->why),
          ending->cause == mcast::Session::Cause::absent};
}

}  // namespace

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
  check_suits(plan.options, plan.description);
  std::optional<Error> error;
  Joined unanswered{nullptr, "", true};
  std::vector<std::string_view> offered;
  bool group_refused = false;
  for (const control::Endpoint& endpoint : plan.publisher.endpoints) {
    if (is_spare(plan, endpoint, group_refused)) continue;
    offered.push_back(to_string(endpoint.transport));
    if (!permits(plan.options.transport, endpoint.transport)) continue;
    std::string why;
    try {
      Joined joined = join_by(plan, endpoint, stop);
      const bool last =
          endpoint.transport == Transport::local || plan.interest.resume_sequence != mcast::kNoSequence;
      // RDMA's connection manager takes longer to repeat a lost request than a try lasts.
      if (endpoint.transport == Transport::rdma && !joined.feed && !joined.gone && !last &&
          !stop.stop_requested()) {
        joined = join_by(plan, endpoint, stop);
      }
      if (joined.feed || last || stop.stop_requested()) return joined;
      unanswered = {nullptr, joined.silence, unanswered.gone && joined.gone};
      why = "the publisher cannot be reached " + joined.silence;
    } catch (const Error& failure) {
      group_refused = endpoint.transport == Transport::rdma && failure.code() == ErrorCode::unavailable &&
                      !plan.options.require_gpu_direct;
      why = failure.what();
      const bool repeated = plan.passed_over.find(why) != std::string::npos;
      if (!repeated || !error) error.emplace(failure.code(), why + plan.passed_over);
      if (repeated) why = "the same";
    }
    plan.passed_over += fmt::format("; not {}: {}", to_string(endpoint.transport), why);
  }
  if (!unanswered.silence.empty()) return unanswered;
  if (error) throw Error(*error);
  fail(ErrorCode::unavailable, "its publisher offers {}, not {}", fmt::join(offered, ", "),
       to_string(plan.options.transport));
}

}  // namespace framecast::pipeline
