#include "control/client.hpp"
#include "doctor/checks.hpp"
#include "engine/net/socket.hpp"
#include "engine/net/tcp.hpp"
#include "engine/net/udp.hpp"
#include "engine/text.hpp"
#include "pipeline/client_settings.hpp"

namespace framecast::doctor {
namespace {

using pipeline::Direction;

// Reports the first publisher whose udp packets are too large for this host.
void check_streams_fit(const pipeline::Routing& routing, control::Control& control, const Report& report) {
  for (const control::Stream& stream : control.list("")) {
    for (const control::Member& publisher : stream.publishers) {
      const auto udp = std::ranges::find(publisher.endpoints, Transport::udp, &control::Endpoint::transport);
      if (udp == publisher.endpoints.end() || udp->address.is_loopback() ||
          stream.name.starts_with("doctor/"))
        continue;
      const engine::Interface own =
          choose_locality(routing, "", Direction::receive, udp->address, false).interface;
      const std::size_t needed = udp->packet_bytes + engine::udp_overhead_bytes(udp->address);
      if (needed <= own.mtu) continue;
      return report(
          {"mtu", Status::warning,
           fmt::format("MTU mismatch: the packets of {} need {}, and {} has {}, so it would come by tcp",
                       stream.name, needed, own.name, own.mtu),
           fmt::format("raise the MTU of {}, or publish with --mtu {}", own.name, own.mtu)});
    }
  }
}

bool takes_connections(const std::string& daemon) try {
  return std::ranges::any_of(engine::Address::resolve_all(daemon), [](engine::Address address) {
    const engine::Fd socket = engine::open_socket(SOCK_STREAM, address.family());
    return engine::try_connect(socket, address) &&
           engine::await_connection(socket.get(), Clock::now() + std::chrono::seconds(1)) == true;
  });
} catch (const Error&) {
  return false;
}

Finding diagnose(const std::string& daemon, const Error& error, bool tls) {
  const auto failure = [](const std::string& text, const char* fix) {
    return Finding{"daemon", Status::failure, text, fix};
  };
  const std::string what = error.what();
  if (error.code() != ErrorCode::unreachable)
    return failure(what, "check the address and the credentials, against the daemon's configuration");
  if (error.cause() == ErrorCause::no_etcd)
    return failure(what, "start etcd, or fix the way to it from that daemon");
  if (!takes_connections(daemon)) {
    return failure(
        "daemon unreachable: " + what,
        "check that framecastd runs, that its --listen is this address, and that firewalls let TCP through");
  }
  return failure(
      fmt::format("{} takes connections, but {}", engine::printable(daemon),
                  tls ? "TLS with it fails" : "does not answer in the clear"),
      tls ? "see whether it uses TLS, and whether its certificate is in date, names this host and comes from "
            "FRAMECAST_TLS_CA; "
            "yours must come from its tls.client_ca. FRAMECAST_LOG_LEVEL=info shows which"
          : "if it uses TLS, set FRAMECAST_TLS_CA; if not, see whether it is stopped, or is another program");
}

}  // namespace

std::shared_ptr<control::Control> check_daemon(const ClientOptions& options, const Report& report) try {
  const std::string daemons = pipeline::daemons_of(options);
  if (daemons.empty()) {
    report({"daemon", Status::note,
            "no daemon is named, so streams stay among this user's processes on this host",
            "for several hosts, start framecastd and set FRAMECAST_CONTROL to its HOST:PORT"});
    return nullptr;
  }
  const control::Credentials credentials = pipeline::credentials_of(options);
  const bool tls = !credentials.tls.authority.empty();
  check_own_certificates(credentials.tls, report);
  std::vector<Finding> findings;
  for (const std::string& daemon : engine::split_list(daemons)) {
    try {
      const std::shared_ptr<control::Control> one = control::connect(daemon, options.timeout, credentials);
      findings.push_back({"daemon", Status::ok, one->name() + (tls ? " answers over TLS" : " answers")});
      check_daemons_certificate(*one, [&](const Finding& finding) { findings.push_back(finding); });
    } catch (const Error& error) {
      findings.push_back(diagnose(daemon, error, tls));
    }
  }
  const bool usable = findings.empty() || std::ranges::count(findings, Status::ok, &Finding::status) > 0;
  for (Finding& finding : findings) {
    if (usable) finding.status = std::min(finding.status, Status::warning);
    report(finding);
  }
  return usable ? control::connect(daemons, options.timeout, credentials) : nullptr;
} catch (const Error& error) {
  report({"daemon", Status::failure, error.what(), "check the addresses, and the credentials' files"});
  return nullptr;
}

void check_interface(const pipeline::Routing& routing, control::Control& control, const Report& report) try {
  const engine::Address daemon = control.address();
  const engine::Interface route = engine::interface_towards(daemon);
  const engine::Interface own = choose_locality(routing, "", Direction::send, daemon, false).interface;
  const std::string text =
      fmt::format("publishers send on {} ({}), with an MTU of {}", own.name, own.address.host(), own.mtu);
  const std::string fix = fmt::format("set FRAMECAST_INTERFACE to {}, or unset it", route.name);
  if (own.address.is_loopback() && route.address.is_loopback()) {
    report({"interface", Status::note, text + ", so frames stay on this host",
            "for other hosts, name an interface, or the daemon by an address that they can reach"});
  } else if (own.index == route.index || route.address.is_loopback()) {
    report({"interface", Status::ok, text});
  } else if (own.address.is_loopback()) {
    report({"interface", Status::failure,
            fmt::format("wrong interface: {}, which no other host can reach", text), fix});
  } else {
    report(
        {"interface", Status::warning,
         fmt::format("perhaps the wrong interface: {}, but the way to the daemon is {}", text, route.name),
         fmt::format("unless frames have a network of their own, {}; `doctor --peer` tells for sure", fix)});
  }
  check_streams_fit(routing, control, report);
} catch (const Error& error) {
  report(
      {"interface", Status::note, fmt::format("the streams' paths were not all checked: {}", error.what())});
}

void check_cards(const std::vector<engine::Gpu>& gpus, const pipeline::Routing& routing,
                 const control::Control& control, const Report& report) try {
  if (routing.interfaces.empty() && engine::interface_towards(control.address()).address.is_loopback())
    return;
  for (std::size_t user = 0; user < std::max<std::size_t>(gpus.size(), 1); ++user) {
    const pipeline::Locality locality = choose_locality(routing, gpus.empty() ? "" : gpus[user].bus_address,
                                                        Direction::send, control.address(), true);
    if (locality.card.empty()) {
      return report(
          {"card", Status::warning,
           fmt::format("this host has an RDMA device, but no interface that {} has an active port of it, so "
                       "frames travel by udp",
                       routing.interfaces.empty() ? "is up with an IPv4 address" : "was named"),
           "give the card's interface (on InfiniBand, its IPoIB one) an address, and name it or none"});
    }
    report({"card",
            Status::ok,
            fmt::format("rdma from {} goes through {}, on {} ({})",
                        gpus.empty() ? "host memory" : fmt::format("GPU {}", user), locality.card,
                        locality.interface.name, locality.interface.address.host()),
            "",
            {{"card", locality.card}, {"address", locality.interface.address.host()}}});
  }
} catch (const Error& error) {
  report({"card", Status::note, fmt::format("the choice of card was not checked: {}", error.what())});
}

}  // namespace framecast::doctor
