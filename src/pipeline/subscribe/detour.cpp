#include "pipeline/subscribe/detour.hpp"

#include "engine/log.hpp"
#include "engine/net/tcp.hpp"
#include "pipeline/subscribe/attempt.hpp"

namespace framecast::pipeline {
namespace {

// Short, as a new publisher waits only so long for an invitation. Slower addresses count after that.
constexpr Duration kProbeWait = std::chrono::milliseconds(300);

/// Connections to all of a publisher's other addresses at once, to learn which answer.
class Probes {
 public:
  // Many hosts have one private address in common, such as Docker's, which would lead back here.
  explicit Probes(const JoinPlan& plan) {
    const std::vector<engine::Interface> own = engine::usable_interfaces();
    for (const engine::Address& address : plan.publisher.endpoints.back().alternatives) {
      if (address.is_loopback() ||
          std::ranges::count(own, address.ip, [](const auto& one) { return one.address.ip; }) > 0)
        continue;
      try {
        const engine::Interface from = locality_for(plan, {Transport::tcp, address}).interface;
        probes_.insert(from.on_subnet(address) ? probes_.begin() : probes_.end(),
                       engine::connect_tcp(from, address));
      } catch (const Error& error) {
        engine::log_info(error.what());
      }
    }
  }

  /// Those that have answered since the last call, this host's own subnets first.
  std::vector<engine::Address> answered(Duration wait) {
    const Time limit = Clock::now() + wait;
    for (const auto& probe : probes_) engine::await_connection(probe->fd(), limit);
    std::vector<engine::Address> addresses;
    std::erase_if(probes_, [&](const auto& probe) {
      const std::optional<bool> connected = engine::await_connection(probe->fd(), Time());
      if (connected == true) addresses.push_back(probe->remote());
      return connected.has_value();
    });
    return addresses;
  }

 private:
  std::vector<std::unique_ptr<engine::ByteStream>> probes_;
};

Joined join_via(JoinPlan plan, engine::Address address, const std::stop_token& stop) try {
  control::Endpoint endpoint = plan.publisher.endpoints.back();
  endpoint.address = address;
  plan.passed_over += fmt::format("; so at its other address, {}", address.host());
  Joined joined = join_at(plan, endpoint, stop);
  joined.via = address;
  return joined;
} catch (const Error& error) {  // It may be another host's address here.
  return {nullptr, fmt::format("at {} ({})", address.text(), error.what())};
}

}  // namespace

bool may_detour(const JoinPlan& plan) {
  const control::Endpoint& last = plan.publisher.endpoints.back();
  return last.transport == Transport::tcp && permits(plan.options.transport, Transport::tcp) &&
         !last.address.is_loopback() && plan.publisher.network != plan.subscriber.network;
}

Joined join_by_detour(const JoinPlan& plan, const std::stop_token& stop) {
  Probes probes(plan);
  Joined joined;
  std::string silence;
  const auto settles = [&](Joined outcome, std::string_view joint) {
    joined = std::move(outcome);
    silence += fmt::format(", {}{}", joint, joined.silence);
    return joined.connection || stop.stop_requested();
  };
  const auto try_addresses = [&](Duration wait) {
    return std::ranges::any_of(probes.answered(wait), [&](engine::Address address) {
      return settles(join_via(plan, address, stop), "nor ");
    });
  };
  if (try_addresses(kProbeWait)) return joined;
  try {
    if (settles(join_by_invitation(plan, stop), "")) return joined;
  } catch (const Error& error) {
    silence += fmt::format(", and cannot call here ({})", error.what());
  }
  return try_addresses({}) ? joined : Joined{nullptr, silence};
}

Joined rejoin_via(const JoinPlan& plan, engine::Address via, const std::stop_token& stop) {
  const bool listed = std::ranges::count(plan.publisher.endpoints.back().alternatives, via) > 0;
  const Joined joined = listed ? join_via(plan, via, stop) : Joined();
  return joined.connection || joined.gone ? joined : join_by_detour(plan, stop);
}

}  // namespace framecast::pipeline
