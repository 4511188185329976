#include "pipeline/subscribe/join.hpp"

#include <fmt/format.h>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "engine/log.hpp"
#include "engine/net/tcp.hpp"
#include "mcast/local/inlet.hpp"
#include "mcast/tcp/call_back.hpp"
#include "mcast/transports.hpp"

namespace framecast::pipeline {
namespace {

using engine::fail;

constexpr std::uint32_t kWorkerSlots = 2;
// One held, one waiting and two on their way.
constexpr std::uint32_t kFewestLossySlots = 4;
// A publisher learns of an invitation at its next report.
constexpr Duration kCallWait = 2 * control::kReportInterval + std::chrono::milliseconds(500);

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
       .frame_bytes = plan.run->description.frame_bytes,
       .control_bytes = plan.run->description.control_bytes,
       .slots = {window.slots.data, window.slots.stride, plan.interest.slots}},
      config_for(plan, {Transport::local}));
}

std::unique_ptr<mcast::Inlet> open_remote(const JoinPlan& plan, const control::Endpoint& endpoint,
                                          const Site& site, engine::Device& device, const Window& window,
                                          std::shared_ptr<mcast::tcp::Calls> calls) {
  const mcast::ReceiverConfig config = config_for(plan, endpoint);
  mcast::LinkSetup setup{.transport = endpoint.transport,
                         .device = &device,
                         .slots = window.slots,
                         .frame_bytes = plan.run->description.frame_bytes,
                         .control_bytes = plan.run->description.control_bytes,
                         .require_gpu_direct = plan.options.require_gpu_direct,
                         .own_lane = config.own_lane,
                         .in_slots = plan.shareable,
                         .unicast = endpoint.unicast,
                         .calls = std::move(calls)};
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

// Of two rdma endpoints, a subscriber tries the one that suits its card, and RC if it could not join the
// group or hears nothing of it.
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

/// The connections that a publisher has opened, and where they came in.
struct Called {
  Site site;
  std::shared_ptr<mcast::tcp::Calls> calls;
};

Joined join_by(const JoinPlan& plan, const control::Endpoint& endpoint, const std::stop_token& stop,
               bool again = false, const Called& called = {}) {
  const bool local = endpoint.transport == Transport::local;
  const bool same_network = plan.publisher.network == plan.subscriber.network;
  if (!local && endpoint.address.is_loopback() && !same_network) {
    fail(ErrorCode::unreachable,
         "its publisher on {} keeps to that host's loopback; give it an interface to send on",
         engine::quote(plan.publisher.host));
  }
  engine::Device& device = plan.runtime->device(plan.options.memory);
  const Site site = called.calls ? called.site : site_for(plan, endpoint);
  const engine::NodeScope near(site.node);
  Window window;
  if (!local || plan.shareable) {
    window = Window::allocate(device, plan.run->description.frame_bytes, plan.interest.slots, plan.shareable);
  }
  const Time asked_at = Clock::now();
  auto [inlet, listening] =
      local ? open_local(plan, device, window)
            : mcast::local::Opening{open_remote(plan, endpoint, site, device, window, called.calls)};
  if (!inlet && (same_network || listening)) return {nullptr, "on its local socket", !listening};
  if (!inlet)
    fail(ErrorCode::unavailable, "the publisher is on another host, or in another network namespace");

  auto feed = std::make_shared<Feed>(Feed::Parts{
      plan.runtime, plan.inbox, &device, plan.publisher.id, plan.interest.slots, std::move(window),
      std::move(inlet), plan.passed_over, plan.on_complaint, plan.stream, site.node, plan.run});
  const std::optional<Feed::Ending> ending = feed->await_start(stop);
  if (!ending) return {.feed = std::move(feed), .asked_at = asked_at};
  // Probes can also be missed by bad luck, which must not be final where there is no other way.
  const bool unheard = ending->cause == mcast::Session::Cause::silent;
  if (unheard && !again && !called.calls && !config_for(plan, endpoint).can_move) {
    feed.reset();
    return join_by(plan, endpoint, stop, true);
  }
  if (unheard || ending->cause == mcast::Session::Cause::failed)
    throw Error(ErrorCode::unreachable, ending->why);
  return {nullptr,
          local ? "on its local socket" : fmt::format("at {} ({})", endpoint.address.text(), ending->why),
          ending->cause == mcast::Session::Cause::absent};
}

// The way to the registry is the likeliest to be open, unless the registry is on this host.
Site site_for_calls(const JoinPlan& plan, engine::Address publisher) {
  const Routing& routing = plan.runtime->routing();
  Site site = choose_site(routing, "", Direction::send, plan.runtime->control().address(), false);
  if (!site.interface.address.is_loopback() || !routing.interfaces.empty()) return site;
  const std::optional<engine::Interface> outward = engine::outward_interface();
  try {
    return choose_site(routing, "", Direction::receive, publisher, false);
  } catch (const Error&) {
    return outward ? choose_site(routing, "", Direction::send, outward->address, false) : site;
  }
}

Joined join_by_invitation(JoinPlan plan, const std::stop_token& stop) {
  const control::Endpoint& endpoint = plan.publisher.endpoints.back();
  const Routing& routing = plan.runtime->routing();
  Called called{site_for_calls(plan, endpoint.address), nullptr};
  called.site.interface.marking = plan.grant.marking;
  const std::unique_ptr<engine::StreamListener> listener = engine::listen_tcp(called.site.interface);
  const control::Invitation invitation{
      plan.publisher.id, routing.public_address(Transport::tcp, listener->address()), engine::random_id()};
  const std::optional<bool> listed = plan.invite(invitation);
  if (listed == true)
    called.calls = mcast::tcp::await_calls(*listener, invitation.secret, Clock::now() + kCallWait, stop);
  plan.invite({.publisher = plan.publisher.id});
  if (!called.calls)
    return {nullptr, "and has not called " + invitation.address.text(), listed == false && plan.hung_up};
  plan.passed_over += "; so the publisher has called";
  Joined joined = join_by(plan, endpoint, stop, false, called);
  joined.called = true;
  return joined;
}

bool may_invite(const JoinPlan& plan) {
  const control::Endpoint& last = plan.publisher.endpoints.back();
  return last.transport == Transport::tcp && permits(plan.options.transport, Transport::tcp) &&
         !last.address.is_loopback() && plan.publisher.network != plan.subscriber.network &&
         plan.interest.resume_sequence == mcast::kNoSequence;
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
  check_suits(plan.options, plan.run->description);
  if (plan.called) return join_by_invitation(plan, stop);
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
      why = failure.what();
      // On RoCE a join always succeeds, and only silence shows that the fabric has no multicast.
      const bool no_group = failure.code() == ErrorCode::unavailable || why.starts_with(mcast::kNoMulticast);
      group_refused = endpoint.transport == Transport::rdma && no_group && !plan.options.require_gpu_direct;
      out_of_reach = failure.code() == ErrorCode::unreachable && why.starts_with("no route");
      const bool repeated = plan.passed_over.find(why) != std::string::npos;
      if (!repeated || !error) error.emplace(failure.code(), why + plan.passed_over);
      if (repeated) why = "the same";
    }
    plan.passed_over += fmt::format("; not {}: {}", to_string(endpoint.transport), why);
    // At once, as a new publisher waits only so long for its subscribers.
    if (!out_of_reach || endpoint.transport == Transport::rdma || endpoint.transport == Transport::local ||
        !uncalled.empty() || !may_invite(plan))
      continue;
    try {
      Joined joined = join_by_invitation(plan, stop);
      if (joined.feed || stop.stop_requested()) return joined;
      uncalled = ", " + joined.silence;
    } catch (const Error& failure) {
      uncalled = fmt::format(", and cannot call here ({})", failure.what());
    }
  }
  if (!unanswered.silence.empty()) return {nullptr, unanswered.silence + uncalled, unanswered.gone};
  if (error) throw Error(*error);
  fail(ErrorCode::unavailable, "its publisher offers {}, not {}", fmt::join(offered, ", "),
       to_string(plan.options.transport));
}

}  // namespace framecast::pipeline
