// Fetches real frames from another doctor, through the SDK, and works out from what fails what is wrong.
#include "doctor/test_frames.hpp"
#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "engine/net/named_card.hpp"

namespace framecast::doctor {
namespace {

constexpr Timeout kJoinWait = std::chrono::seconds(1);  // After the first try.

/// One of the peer's streams.
struct Offer {
  std::string stream;
  control::Member publisher;
};
using Offers = std::map<std::size_t, Offer, std::greater<>>;  // By MTU.

class PeerCheck {
 public:
  PeerCheck(const cli::DoctorArguments& arguments, const Report& report)
      : arguments_(arguments),
        report_([this, &report](Finding finding) {
          if (transport_) finding.facts["transport"] = to_string(*transport_);
          report(std::move(finding));
        }),
        client_(Client::connect(arguments.client)),
        memory_(memory_of(arguments)) {}

  void run() {
    const std::vector<control::Stream> streams = pipeline::Runtime::of(client_)->control().list("");
    if (offers_in(streams, Transport::tcp).empty()) {
      return report_({"peer", Status::failure,
                      fmt::format("no doctor serves as {}", engine::quote(arguments_.peer)),
                      "run `framecast doctor --serve` on the other host, with the same daemon, and give the "
                      "name that it prints"});
    }
    for (const Transport transport : {Transport::rdma, Transport::udp, Transport::tcp}) {
      transport_ = transport;
      const Offers offers = offers_in(streams, transport);
      if (!offers.empty() && !try_transport(transport, offers) && transport != Transport::rdma) return;
    }
  }

 private:
  [[nodiscard]] Offers offers_in(const std::vector<control::Stream>& streams, Transport transport) const {
    const std::string prefix = test_streams(arguments_.peer, transport);
    Offers offers;
    for (const control::Stream& stream : streams) {
      if (!stream.name.starts_with(prefix) || stream.publishers.empty() ||
          stream.publishers.front().endpoints.empty())
        continue;
      offers.emplace(std::strtoul(&stream.name[prefix.size()], nullptr, 10),
                     Offer{stream.name, stream.publishers.front()});
    }
    return offers;
  }

  // Nothing, after a finding, if this host has no way to the peer.
  [[nodiscard]] std::optional<pipeline::Locality> locality_for(Transport transport,
                                                               const control::Member& peer) const {
    const pipeline::Routing& routing = pipeline::Runtime::of(client_)->routing();
    const engine::Address address = peer.endpoints.front().address;
    const bool rdma = transport == Transport::rdma;
    const auto refuse = [&](const std::string& text, const std::string& fix) {
      report_({"interface", rdma ? Status::warning : Status::failure, "wrong interface: " + text, fix});
      return std::nullopt;
    };
    std::optional<engine::Interface> route;
    try {
      if (!address.is_loopback() || peer.network == engine::network_identity())
        route = engine::interface_towards(address);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the finding follows.
    }
    if (!route) {
      return refuse(fmt::format("the peer sends {} from {}, to which this host has no route",
                                to_string(transport), address.host()),
                    "give the peer an --interface on a network that both hosts share");
    }
    pipeline::Locality locality =
        choose_locality(routing, gpu_of(client_, memory_), pipeline::Direction::receive, address, rdma);
    if (locality.interface.index == route->index) return locality;
    if (locality.interface.on_subnet(address)) {
      if (transport == Transport::udp) check_route(locality.interface, *route);
      return locality;
    }
    return refuse(fmt::format("{} ({}) does not lead to the peer at {}, and {} does", locality.interface.name,
                              locality.interface.address.host(), address.host(), route->name),
                  fmt::format("give --interface {}, or none", route->name));
  }

  // From the largest MTU down. Returns whether the peer answers at all.
  bool try_transport(Transport transport, const Offers& offers) {
    const std::string name(to_string(transport));
    const auto& [largest, first] = *offers.begin();
    const std::optional<pipeline::Locality> locality = locality_for(transport, first.publisher);
    if (!locality) return false;
    if (transport == Transport::rdma && locality->card.empty()) {
      report_({name, Status::note,
               fmt::format("the peer offers rdma, but {} has no RDMA port", locality->interface.name)});
      return true;
    }
    std::string refusal;
    bool blocked = false;
    for (const auto& [mtu, offer] : offers) {
      std::optional<Subscriber> subscriber;
      try {
        subscriber = subscribe(offer, transport);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::conflict && error.code() != ErrorCode::unreachable) {
          report_({name, Status::failure, error.what(), "fix that, and run the doctor again"});
          return true;
        }
        refusal = error.what();
        blocked = error.cause() == ErrorCause::no_multicast;
        continue;
      }
      if (!subscriber->description(kJoinWait)) {
        report_(
            {name, Status::failure,
             fmt::format("the peer does not answer at {}", offer.publisher.endpoints.front().address.text()),
             "let firewalls pass ephemeral TCP and UDP ports, and RoCE's UDP 4791, between the hosts; check "
             "both --interface"});
        return false;
      }
      const Path path = subscriber->path().value_or(Path());
      blocked = path.multicast_blocked;
      if (blocked) continue;  // It has come over RC instead.
      if (mtu != largest) report_mtu(transport, *locality, largest, mtu);
      examine(std::move(*subscriber), offer, transport, mtu, mtu == largest);
      return true;
    }
    if (blocked) {
      report_no_multicast(transport, *locality);
      if (transport == Transport::rdma) examine(subscribe(first, transport), first, transport, largest, true);
    } else {
      report_(
          {name, Status::failure, refusal, "check the MTU of both hosts and of every switch between them"});
    }
    return true;
  }

  [[nodiscard]] Subscriber subscribe(const Offer& offer, Transport transport) const {
    return client_.subscriber(offer.stream,
                              {.memory = memory_, .slots = TestFrames::kSlots, .transport = transport});
  }

  // All the checks of a transport that could be joined.
  void examine(Subscriber subscriber, const Offer& offer, Transport transport, std::size_t mtu,
               bool full_mtu) {
    const Path path = subscriber.path().value_or(Path());
    const bool intact = fetch(subscriber, transport, mtu);
    subscriber.close();
    if (transport == Transport::tcp) return;
    if (intact && transport == Transport::rdma) report_rdma(path, full_mtu, mtu);
    if (try_unicast(offer.stream, transport) && intact && full_mtu) {
      check_small_frames(client_, small_stream(arguments_.peer, transport),
                         {.memory = memory_, .transport = transport}, arguments_.duration, report_);
    }
    if (transport == Transport::rdma && path.staged && !path.sealed) try_gpu_direct(offer.stream, mtu);
  }

  // A worker's packets come as repairs do.
  bool try_unicast(const std::string& stream, Transport transport) try {
    Subscriber worker =
        client_.subscriber(stream, {.memory = memory_, .transport = transport, .group = "doctor"});
    Frame frame = *worker.next(kFrameWait);
    std::vector<std::byte> copy;
    const bool intact = is_intact(frame, frames_.at(frame.index()), copy);
    frame.done();
    if (intact && is_over_rc(worker.path().value_or(Path()))) {
      report_({"unicast", Status::note, "a worker's frame came over RC, and not by UD"});
      return true;
    }
    report_(intact ? Finding{"unicast", Status::ok,
                             fmt::format("a worker's frame, sent by {} to this host alone, arrived intact",
                                         to_string(transport))}
                   : Finding{"unicast", Status::failure, "a worker's frame arrived with wrong bytes",
                             fix_for_damage(memory_, worker.path().value_or(Path()))});
    return intact;
  } catch (const Error& error) {
    report_(
        {"repairs",
         Status::failure,
         fmt::format("repairs blocked: multicast arrives, but datagrams for this host alone do not ({})",
                     error.what()),
         "let this host's firewall admit replies to its UDP datagrams, or the ports that --ports gives it",
         {{"unicast_blocked", true}}});
    return false;
  }

  // What intact frames have shown.
  void report_rdma(const Path& path, bool full_mtu, std::size_t mtu) const {
    if (is_over_rc(path)) {
      report_({"multicast", Status::note, "with no multicast, the frames came over RC"});
    } else {
      report_({"multicast", Status::ok, "the frames came by UD multicast"});
      if (full_mtu)
        report_({"mtu", Status::ok, fmt::format("packets of the peer's whole MTU, {} B, arrive", mtu)});
    }
    if (is_gpu_direct(memory_, path))
      report_({"gpudirect-receive", Status::ok, "the card wrote the frames into GPU memory"});
  }

  // Linux sends by the route, whatever address a socket has.
  void check_route(const engine::Interface& named, const engine::Interface& route) const {
    const bool drops = engine::filters_strictly(named) && !named.address.is_ipv6();
    report_({"route", drops ? Status::failure : Status::warning,
             fmt::format("the main route to the peer is by {}, so with no rule of its own, all but multicast "
                         "leaves by that and not by {}{}",
                         route.name, named.name,
                         drops ? ", where strict rp_filter drops what the peer sends" : ""),
             fmt::format("add a rule and a route for packets from {}, and set arp_filter to 1",
                         named.address.host())});
  }

  // The topology may have chosen to stage these frames, and would not stage smaller ones.
  void try_gpu_direct(const std::string& stream, std::size_t mtu) try {
    Subscriber subscriber = client_.subscriber(stream, {.memory = memory_,
                                                        .slots = TestFrames::kSlots,
                                                        .transport = Transport::rdma,
                                                        .require_gpu_direct = true});
    if (fetch(subscriber, Transport::rdma, mtu))
      report_({"gpudirect-receive", Status::ok, "when told to, the card wrote the frames into GPU memory"});
  } catch (const Error& error) {
    report_({"gpudirect-receive", Status::warning, error.what(),
             "see the findings on this GPU above; check PCIe ACS and the IOMMU"});
  }

  void report_mtu(Transport transport, const pipeline::Locality& locality, std::size_t largest,
                  std::size_t mtu) const {
    report_({"mtu", Status::failure,
             fmt::format("MTU mismatch: the peer sends {} packets of {} B, and only those of {} B arrive; {} "
                         "has an MTU of {}",
                         to_string(transport), largest, mtu, locality.interface.name, locality.interface.mtu),
             fmt::format("give both hosts, and every switch between them, one MTU; or publish with --mtu {}",
                         mtu)});
  }

  void report_no_multicast(Transport transport, const pipeline::Locality& locality) const {
    report_({"multicast", Status::failure,
             fmt::format(
                 "multicast blocked: the peer answers, but none of its {} multicast reaches {}, at any MTU",
                 to_string(transport), locality.interface.name),
             transport == Transport::rdma
                 ? "on RoCE, check the switches' IGMP snooping and querier, and network.ttl; on InfiniBand, "
                   "the subnet manager"
                 : "let firewalls pass IGMP and UDP to the daemon's groups; give a snooping switch an IGMP "
                   "querier; across routers, raise network.ttl"});
  }

  // Returns whether all the frames were intact.
  bool fetch(Subscriber& subscriber, Transport transport, std::size_t mtu) {
    const std::string name(to_string(transport));
    std::vector<std::byte> copy(TestFrames::kBytes);
    const Time start = Clock::now();
    std::uint64_t frames = 0;
    for (; frames < 2 || Clock::now() - start < arguments_.duration; ++frames) {
      const Result<Frame> frame = subscriber.next(kFrameWait);
      if (!frame) {
        report_({name, Status::failure, fmt::format("frames stopped after {}. {}", frames, frame.message()),
                 "check that the peer still serves, and the MTU of every switch between the hosts"});
        return false;
      }
      if (is_intact(*frame, frames_.at(frame->index()), copy)) continue;
      const Path path = subscriber.path().value_or(Path());
      report_({name,
               Status::failure,
               fmt::format("frame {} arrived with wrong bytes", frames),
               fix_for_damage(memory_, path),
               {{"wrong_bytes", true}, {"gpu_direct", is_gpu_direct(memory_, path)}}});
      return false;
    }
    const double rate = 8e-9 * static_cast<double>(frames * copy.size()) / to_seconds(Clock::now() - start);
    const SubscriberStats stats = subscriber.stats();
    const double repaired =
        100.0 * static_cast<double>(stats.repair_fragments) /
        static_cast<double>(std::max<std::uint64_t>(stats.fragments + stats.repair_fragments, 1));
    const Path path = subscriber.path().value_or(Path());
    report_(
        {name,
         repaired > 1 ? Status::warning : Status::ok,
         fmt::format(
             "{} frames of 1 MiB arrived intact in {} memory on {}{}{}, at {:.3g} Gb/s with each checked and "
             "{:.2f}% of packets repaired; {}",
             frames, memory_.kind == Memory::Kind::cuda ? "GPU" : "host", path.interface,
             transport == Transport::tcp ? "" : fmt::format(" with an MTU of {}", mtu),
             path.sealed ? ", sealed" : "", rate, repaired, path.why),
         repaired > 1
             ? "look for drops in the cards' and the switches' counters; RoCE needs PFC for its traffic class"
             : "",
         {{"mtu", mtu}, {"memory", memory_.kind == Memory::Kind::cuda ? "cuda" : "host"}}});
    return true;
  }

  const cli::DoctorArguments& arguments_;
  std::optional<Transport> transport_;  // The one that is being tried, which each finding names.
  Report report_;
  Client client_;
  Memory memory_;
  TestFrames frames_;
};

}  // namespace

void check_peer(const cli::DoctorArguments& arguments, const Report& report) try {
  PeerCheck(arguments, report).run();
} catch (const Error& error) {
  report({"peer", Status::failure, error.what(), "fix that, and run the doctor again"});
}

}  // namespace framecast::doctor
