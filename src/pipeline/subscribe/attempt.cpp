#include "pipeline/subscribe/attempt.hpp"

#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "engine/log.hpp"
#include "engine/net/tcp.hpp"
#include "mcast/local/receiver.hpp"
#include "mcast/stripes/receivers.hpp"
#include "mcast/tcp/call_back.hpp"
#include "mcast/transports.hpp"
#include "pipeline/subscribe/loop_driver.hpp"
#include "pipeline/subscribe/rail_choice.hpp"

namespace framecast::pipeline {
namespace {

using engine::fail;

// A publisher learns of an invitation at its next report.
constexpr Duration kCallWait = 2 * control::kReportInterval + std::chrono::milliseconds(500);

// One that its publisher has had to call is out of the others' reach too. A move takes new slots: a relay
// would have to start a new publisher, and a program that has chosen their number would get twice as many.
std::uint64_t features_for(const JoinPlan& plan, const control::Endpoint& endpoint) {
  if (endpoint.transport != Transport::tcp || plan.called || plan.own_lane) return 0;
  const bool at_once =
      plan.shareable || (plan.options.slots != 0 && plan.interest.delivery == Delivery::lossless);
  return mcast::feature::kTree | (at_once ? mcast::feature::kTreeAtOnce : 0);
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
          .outlasts = is_lossy(plan.interest.delivery),
          // A worker that moves gives its frames back.
          .lacks_rail = !endpoint.rails.empty() && plan.interest.delivery != Delivery::worker && !plan.called,
          .features = features_for(plan, endpoint),
          .keeps_lane = plan.shareable && !is_lossy(plan.interest.delivery)};
}

// A relay publishes from its slots. A program that has chosen their number, or a worker, is promised so many
// for each publisher. A gather has blocks for its program to hold.
bool has_own_slots(const JoinPlan& plan, Transport transport) {
  if (plan.shareable || transport == Transport::local) return plan.shareable;
  return (plan.options.slots != 0 && !plan.pools->has_reservations()) ||
         plan.interest.delivery == Delivery::worker;
}

// Sockets of its own give a link more credit, and show its publisher's death at once. So they are shared only
// where descriptors would run out, and early enough to leave the program its part.
bool shares_sockets(const JoinPlan& plan) {
  constexpr std::size_t kFewPublishers = 8;
  return plan.publishers > kFewPublishers && !engine::has_spare_descriptors(0);
}

std::size_t threads_of(const JoinPlan& plan) {
  return plan.options.threads != 0 ? plan.options.threads : IoThreads::usual_count();
}

mcast::Stripe first_stripe(const control::Endpoint& endpoint) {
  return {0, endpoint.stripes, endpoint.partition_bytes};
}

mcast::StripeRange stripes_needed(const JoinPlan& plan, const control::Endpoint& endpoint) {
  const std::optional<Cut>& cut = plan.run->cut;
  return mcast::StripeRange::covering(first_stripe(endpoint), cut ? cut->offset : 0,
                                      cut ? cut->kept.frame_bytes : 0);
}

// Null if the join is to have no stripes. They open their descriptors late, so the result keeps those from
// the process's other joins while it lives. A fixed range of ports may have been chosen with no room for
// them.
std::shared_ptr<void> reserve_stripes(const JoinPlan& plan, const control::Endpoint& endpoint) {
  struct Reserved {
    std::atomic<std::size_t> descriptors = 0;
  };
  const bool few_ports = endpoint.transport != Transport::rdma && plan.runtime->routing().ports.first != 0;
  if (endpoint.transport == Transport::local || endpoint.unicast || endpoint.stripes < 2 ||
      endpoint.stripes > limits::kThreads ||
      (plan.options.threads == 0 && few_ports && endpoint.partition_bytes == 0))
    return nullptr;
  if (endpoint.partition_bytes != 0 &&
      std::size_t{endpoint.partition_bytes} * endpoint.stripes < plan.run->description.frame_bytes)
    fail(ErrorCode::conflict, "its publisher's partitions do not cover its frames");
  const std::size_t count = mcast::kDescriptorsPerStripe * stripes_needed(plan, endpoint).count;
  Reserved& all = engine::of_process<Reserved>();
  const bool spare = engine::has_spare_descriptors(all.descriptors += count);
  const std::shared_ptr<void> reservation(&all,
                                          [count](Reserved* reserved) { reserved->descriptors -= count; });
  return spare ? reservation : nullptr;
}

// Connections by sockets spread over the threads. Shared sockets can serve only those of one.
std::shared_ptr<engine::Loop> loop_for(const JoinPlan& plan, Transport transport,
                                       std::optional<unsigned> node) {
  const bool spreads = transport == Transport::tcp || (transport == Transport::udp && !shares_sockets(plan));
  return plan.runtime->threads().least_busy(node, spreads ? threads_of(plan) : 1);
}

/// How one try reaches an endpoint, if not simply by the way to its address.
struct Approach {
  std::optional<Locality> locality{};
  std::shared_ptr<mcast::tcp::Calls> calls{};  ///< The connections that the publisher has opened.
  RailChoice* rails = nullptr;                 ///< With stripes. It is told of a rail that does not work.
  mcast::Spread spread{};
};

// `setup` is that of the lead's rail.
std::unique_ptr<mcast::TransportReceiver> open_striped(const JoinPlan& plan,
                                                       const control::Endpoint& endpoint,
                                                       const mcast::LinkSetup& setup,
                                                       const Approach& approach, LoopDriver& driver) {
  const mcast::Spread spread = approach.spread;
  mcast::ReceiverConfig config = config_for(plan, endpoint);
  config.stripes = stripes_needed(plan, endpoint);
  config.on_rails = spread.rails > 1;
  config.lacks_rail = config.lacks_rail && spread.number != 0;
  std::vector<mcast::LinkSetup> setups(spread.width(), setup);  // Stripes take them in turn.
  std::vector<std::optional<unsigned>> nodes(spread.width());
  for (std::uint32_t stripe = 0; stripe < spread.width(); ++stripe) {
    const Locality& locality = approach.rails->locality(spread.rail_of(stripe));
    plan.runtime->place(setups[stripe], locality, Direction::receive, plan.grant);
    nodes[stripe] = locality.node;
  }
  auto threads = std::make_unique<IoThreads::Stripes>(plan.runtime->threads(), nodes, threads_of(plan),
                                                      [&driver] { driver.wake(); });
  auto open = [setups, spread, rails = *approach.rails, packet_bytes = endpoint.packet_bytes,
               &loops = *threads](mcast::Stripe stripe, std::uint16_t port,
                                  std::shared_ptr<mcast::Placement> placement) {
    mcast::LinkSetup part = setups[stripe.number % setups.size()].for_stripe(spread, stripe);
    part.placement = std::move(placement);
    part.loop = &loops.loop_of(stripe.number);
    return mcast::open_receive_link(part, {rails.address(spread.rail_of(stripe.number), port), packet_bytes});
  };
  auto lead = mcast::open_receive_link(setup.for_lead(spread, endpoint.stripes),
                                       {approach.rails->lead(spread), endpoint.packet_bytes});
  return mcast::make_lead_receiver(std::move(lead), config,
                                   std::make_unique<mcast::StripeReceivers>(
                                       first_stripe(endpoint), config, std::move(open), std::move(threads)));
}

mcast::local::Opening open_local(const JoinPlan& plan, engine::Device& device, const Window& window) {
  return mcast::local::open_receiver(
      {.device = &device,
       .open_device = [runtime = plan.runtime.get()](Memory memory) -> engine::Device& {
         return runtime->device(memory);
       },
       .notifier = plan.inbox->fd(),
       .frame_bytes = plan.run->description.frame_bytes,
       .control_bytes = plan.run->description.control_bytes,
       .slots = {window.slots.data, window.slots.stride, plan.interest.slots},
       .early = plan.options.early,
       .writable = plan.options.writable,
       .same_process = plan.run->in_this_process},
      config_for(plan, {Transport::local}));
}

std::unique_ptr<mcast::TransportReceiver> open_remote(const JoinPlan& plan, const control::Endpoint& endpoint,
                                                      const Locality& locality, engine::Device& device,
                                                      const Window& window, LoopDriver& driver,
                                                      const Approach& approach) {
  if (endpoint.extension_bytes > mcast::kMaxExtensionBytes ||
      endpoint.extension_bytes % mcast::kPayloadAlignment != 0) {
    fail(ErrorCode::conflict,
         "its publisher's headers have an extension of {} B, which is not a multiple of {} up to {}",
         endpoint.extension_bytes, mcast::kPayloadAlignment, mcast::kMaxExtensionBytes);
  }
  const mcast::ReceiverConfig config = config_for(plan, endpoint);
  mcast::LinkSetup setup{.transport = endpoint.transport,
                         .device = &device,
                         .slots = window.slots,
                         .frame_bytes = plan.run->description.frame_bytes,
                         .control_bytes = plan.run->description.control_bytes,
                         .extension_bytes = endpoint.extension_bytes,
                         .partition_bytes = endpoint.partition_bytes,
                         .require_gpu_direct = plan.options.require_gpu_direct,
                         .own_lane = config.own_lane,
                         .in_slots = plan.shareable,
                         .unicast = endpoint.unicast,
                         .readable = endpoint.unicast && endpoint.readable && !plan.keys,
                         .keys = plan.keys,
                         .calls = approach.calls,
                         .registered_pools = plan.registered_pools,
                         .publishers = std::max(plan.publishers, plan.options.publishers),
                         .loop = &driver.loop(),
                         .forwards = plan.options.forward};
  if (const std::optional<Cut>& cut = plan.run->cut; cut && setup.pooled())
    setup.kept = {cut->offset, cut->kept.frame_bytes};
  if (setup.pooled() || endpoint.transport != Transport::rdma || (setup.unicast && !setup.readable))
    setup.pool =
        plan.pools->of(device, locality.node, setup.kept.of(0, setup.frame_bytes).bytes, plan.interest.slots);
  plan.runtime->place(setup, locality, Direction::receive, plan.grant);
  if (approach.rails != nullptr) return open_striped(plan, endpoint, setup, approach, driver);
  if (endpoint.transport == Transport::udp && shares_sockets(plan)) {
    setup.sockets = plan.sockets;
    setup.epoch = plan.publisher.id;
    setup.wake = [&driver] { driver.wake(); };
  }
  return mcast::make_receiver(mcast::open_receive_link(setup, {endpoint.address, endpoint.packet_bytes}),
                              config);
}

Joined join_by(const JoinPlan& plan, const control::Endpoint& endpoint, const std::stop_token& stop,
               const Approach& approach = {}, bool again = false) {
  const bool local = endpoint.transport == Transport::local;
  const bool same_network = plan.publisher.network == plan.subscriber.network;
  if (!local && endpoint.address.is_loopback() && !same_network) {
    fail(ErrorCode::unreachable,
         "its publisher on {} keeps to that host's loopback; give it an interface to send on",
         engine::quote(plan.publisher.host));
  }
  engine::Device& device = plan.runtime->device(plan.options.memory);
  const Locality locality = approach.locality ? *approach.locality : locality_for(plan, endpoint);
  const engine::NodeScope near(locality.node);
  Window window{.slots = {.count = plan.interest.slots}};
  if (has_own_slots(plan, endpoint.transport)) {
    window = Window::allocate(device, plan.run->description.frame_bytes, plan.interest.slots, plan.shareable);
  }
  const Time asked_at = Clock::now();
  auto driver = std::make_unique<LoopDriver>(plan.runtime, plan.inbox,
                                             loop_for(plan, endpoint.transport, locality.node));
  auto [receiver, listening] =
      local ? open_local(plan, device, window)
            : mcast::local::Opening{open_remote(plan, endpoint, locality, device, window, *driver, approach)};
  if (!receiver && (same_network || listening)) return {nullptr, "on its local socket", !listening};
  if (!receiver)
    fail(ErrorCode::unavailable, "the publisher is on another host, or in another network namespace");

  auto connection = std::make_shared<Connection>(
      Connection::Parts{std::move(driver), &device, plan.publisher.id, plan.interest.slots, std::move(window),
                        std::move(receiver), plan.passed_over, plan.on_complaint, plan.stream, plan.run,
                        plan.multicast_blocked, plan.options.memory, plan.options.writable, approach.spread,
                        approach.rails != nullptr ? approach.rails->interfaces(approach.spread) : "",
                        plan.options.ordered ? spare_slots(plan.run->description.frame_bytes) : 0});
  const std::optional<Connection::Ending> ending = connection->await_start(stop);
  if (!ending) return {.connection = std::move(connection), .asked_at = asked_at};
  // Probes can also be missed by bad luck, which must not be final where there is no other way.
  const bool unheard = ending->cause == mcast::Session::Cause::silent;
  if (unheard && !again && !approach.locality && !config_for(plan, endpoint).can_move) {
    connection.reset();
    return join_by(plan, endpoint, stop, {}, true);
  }
  // A refusal says nothing against the rail that it came by.
  if (approach.rails != nullptr && (ending->culprit || ending->cause != mcast::Session::Cause::failed))
    approach.rails->rule_out(approach.spread.rail_of(ending->culprit.value_or(0)));
  if (unheard || ending->cause == mcast::Session::Cause::failed)
    throw Error(ErrorCode::unreachable, ending->why,
                ending->multicast_blocked ? ErrorCause::no_multicast : ErrorCause::other);
  const engine::Address address =
      approach.spread.number != 0 ? approach.rails->lead(approach.spread) : endpoint.address;
  return {nullptr, local ? "on its local socket" : fmt::format("at {} ({})", address.text(), ending->why),
          ending->cause == mcast::Session::Cause::absent};
}

// The way to the registry is the likeliest to be open, unless the registry is on this host.
Locality locality_for_calls(const JoinPlan& plan, engine::Address publisher) {
  const Routing& routing = plan.runtime->routing();
  Locality locality = choose_locality(routing, "", Direction::send, plan.runtime->control().address(), false);
  if (!locality.interface.address.is_loopback() || !routing.interfaces.empty()) return locality;
  const std::optional<engine::Interface> outward = engine::outward_interface();
  try {
    return choose_locality(routing, "", Direction::receive, publisher, false);
  } catch (const Error&) {
    return outward ? choose_locality(routing, "", Direction::send, outward->address, false) : locality;
  }
}

}  // namespace

Locality locality_for(const JoinPlan& plan, const control::Endpoint& endpoint) {
  const std::string gpu = plan.runtime->device(plan.options.memory).bus_address();
  if (endpoint.transport == Transport::local) return {.node = node_of_gpu(gpu)};
  return choose_locality(plan.runtime->routing(), gpu, Direction::receive, endpoint.address,
                         endpoint.transport == Transport::rdma);
}

Joined join_at(const JoinPlan& plan, const control::Endpoint& endpoint, const std::stop_token& stop) {
  const std::shared_ptr<void> reservation = reserve_stripes(plan, endpoint);
  if (!reservation) return plan.needs_all_rails ? Joined() : join_by(plan, endpoint, stop);
  // Stripes need ports, descriptors and memory of their own. Whatever they lack, one lane may do.
  std::string why = "none of its rails is in reach";
  std::optional<Joined> unanswered;  // On the first rail, where that lane is too.
  std::optional<Joined> refused;     // On another.
  RailChoice rails(plan, endpoint);
  while (const std::optional<mcast::Spread> spread = rails.next()) {
    try {
      JoinPlan striped = plan;
      striped.passed_over += rails.omission(*spread);
      Joined joined =
          join_by(striped, endpoint, stop, {rails.locality(spread->lead_rail()), nullptr, &rails, *spread});
      if (joined.connection || stop.stop_requested()) return joined;
      why = "nobody answers " + joined.silence;
      const bool on_first_rail = spread->lead_rail() == 0;
      if (on_first_rail && !joined.gone) {
        unanswered = std::move(joined);
      } else if (!on_first_rail && joined.gone) {
        refused = std::move(joined);
      }
    } catch (const Error& error) {
      why = error.what();
    }
  }
  if (refused && rails.ruled_out(0)) return std::move(*refused);
  if (unanswered) return std::move(*unanswered);
  if (plan.needs_all_rails) return {nullptr, "on all rails: " + why};
  JoinPlan plain = plan;
  plain.passed_over += "; not in stripes: " + why;
  Joined joined = join_by(plain, endpoint, stop);
  if (joined.connection)
    engine::log_warning(fmt::format("{} comes on one thread, and not in stripes: {}", plan.stream, why));
  return joined;
}

Joined join_by_invitation(JoinPlan plan, const std::stop_token& stop) {
  const control::Endpoint& endpoint = plan.publisher.endpoints.back();
  const Routing& routing = plan.runtime->routing();
  Locality locality = locality_for_calls(plan, endpoint.address);
  locality.interface.marking = plan.grant.marking;
  Approach called{locality};
  const std::unique_ptr<engine::StreamListener> listener = engine::listen_tcp(locality.interface);
  const control::Invitation invitation{
      plan.publisher.id, routing.public_address(Transport::tcp, listener->address()), engine::random_id()};
  const std::optional<bool> listed = plan.invite(invitation);
  if (listed == true)
    called.calls = mcast::tcp::await_calls(*listener, invitation.secret, Clock::now() + kCallWait, stop);
  plan.invite({.publisher = plan.publisher.id});
  if (!called.calls)
    return {nullptr, "and has not called " + invitation.address.text(), listed == false && plan.hung_up};
  plan.passed_over += "; so the publisher has called";
  plan.called = true;
  Joined joined = join_by(plan, endpoint, stop, called);
  joined.called = true;
  return joined;
}

}  // namespace framecast::pipeline
