#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "doctor/checks.hpp"
#include "engine/net/socket.hpp"
#include "engine/net/udp.hpp"
#include "engine/verbs/cm.hpp"

namespace framecast::doctor {
namespace {

// A default window and ring at each of a few streams' ends.
constexpr std::size_t kEnoughLocked = 512U << 20U;

void check_port(const engine::verbs::PortFacts& port, const Report& report) {
  const std::string name =
      port.number == 0 ? port.device : fmt::format("{} port {} ({})", port.device, port.number, port.kind);
  if (port.kind == "EFA")
    return report(
        {"port", Status::note, name + " has neither RC nor multicast, so frames travel by udp or tcp"});
  if (!port.trouble.empty()) {
    return report({"port", Status::warning, name + " " + port.trouble,
                   port.number == 0
                       ? "give this user, or this container, /dev/infiniband"
                       : "check its cable and `ip link`; InfiniBand also needs a subnet manager"});
  }
  report(port.multicasts
             ? Finding{"port", Status::ok, name + " is active, and can multicast"}
             : Finding{"port", Status::note,
                       name + " is active, but cannot multicast, so frames go over RC to each subscriber",
                       "to send each frame once, use a physical function of RoCE or InfiniBand, or "
                       "--transport udp"});
  if (port.kind != "RoCE") return;
  report(port.gids.empty()
             ? Finding{"gid", Status::warning, name + " has no RoCE v2 GID for an IPv4 address",
                       "give its interface an IPv4 address"}
             : Finding{"gid", Status::ok,
                       fmt::format("{} has a RoCE v2 GID for {}", name, fmt::join(port.gids, ", "))});
  const std::string mtu = fmt::format("{} has an RDMA MTU of {}", name, port.mtu);
  report(
      port.mtu >= port.largest_mtu
          ? Finding{"mtu", Status::ok, mtu}
          : Finding{"mtu", Status::warning, fmt::format("{}, and could have {}", mtu, port.largest_mtu),
                    "set an MTU of 4200 or more on its interface, on the other hosts and on the switches"});
}

// CAP_IPC_LOCK lifts the limit. Locking on fault tries that without using any memory.
bool can_lock(std::size_t bytes) {
  void* range = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  const bool locked = range != MAP_FAILED && mlock2(range, bytes, MLOCK_ONFAULT) == 0;
  if (range != MAP_FAILED) munmap(range, bytes);
  return locked;
}

void check_memlock(bool has_card, const Report& report) {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return report({"memlock", Status::ok, "locked memory has no limit"});
  const std::string text = fmt::format("the memlock limit is {} KiB", limit.rlim_cur >> 10U);
  if (limit.rlim_cur >= kEnoughLocked) return report({"memlock", Status::ok, text});
  const bool exempt = can_lock(kEnoughLocked);
  const char* excuse = exempt     ? "; this process is privileged, and so exempt"
                       : has_card ? ""
                                  : "; only rdma needs it";
  report({"memlock", has_card && !exempt ? Status::failure : Status::warning,
          fmt::format("{}, and each end of an rdma stream pins about 100 MiB{}", text, excuse),
          "set `ulimit -l unlimited`, or LimitMEMLOCK=infinity in a systemd unit, or memlock in "
          "/etc/security/limits.d"});
}

void check_socket_buffers(const Report& report) {
  const engine::Fd socket = engine::open_socket(SOCK_DGRAM);
  for (const auto& [option, setting] :
       {std::pair(SO_RCVBUF, "net.core.rmem_max"), std::pair(SO_SNDBUF, "net.core.wmem_max")}) {
    engine::try_option(socket, SOL_SOCKET, option, engine::kSocketBufferBytes);
    const int allowed = engine::get_option(socket, SOL_SOCKET, option) / 2;  // The kernel doubles it.
    const std::string text = fmt::format("{} allows {} KiB of the {} that udp asks for", setting,
                                         allowed >> 10, engine::kSocketBufferBytes >> 10);
    report(allowed >= engine::kSocketBufferBytes
               ? Finding{"socket-buffers", Status::ok, text}
               : Finding{"socket-buffers", Status::warning,
                         text + ", which slows it unless the process is privileged",
                         fmt::format("run `sysctl -w {}={}`", setting, engine::kSocketBufferBytes)});
  }
}

std::string describe_limit(std::size_t bytes) {
  if (bytes == 0) return "staged";
  return bytes == SIZE_MAX ? "by GPUDirect" : fmt::format("by GPUDirect up to {} B", bytes);
}

}  // namespace

void check_ports(const Ports& ports, const Report& report) {
  if (ports.empty()) {
    return report({"port", Status::note, "this host has no RDMA device, so frames travel by udp",
                   "if it has a card, install librdmacm1 and ibverbs-providers, and load ib_uverbs"});
  }
  for (const auto& port : ports) check_port(port, report);
  try {
    engine::verbs::CmChannel();
  } catch (const Error& error) {
    report({"port", Status::failure, error.what(),
            "run `modprobe rdma_ucm`, and give this user /dev/infiniband/rdma_cm"});
  }
}

void check_limits(bool has_card, const Report& report) {
  check_memlock(has_card, report);
  check_socket_buffers(report);
}

void check_topology(const std::vector<engine::Gpu>& gpus, const Ports& ports,
                    const pipeline::Routing& routing, const Report& report) {
  using pipeline::Direction;
  std::vector<std::string> cards;
  for (const auto& port : ports) {
    if (port.trouble.empty() && std::ranges::count(cards, port.device) == 0) cards.push_back(port.device);
  }
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    const engine::Topology& topology = engine::Topology::of_host();
    const std::string& gpu = gpus[i].bus_address;
    std::string text = fmt::format("GPU {}", i);
    const std::optional<unsigned> node = topology.node_of(gpu);
    text += node ? fmt::format(" is on NUMA node {}", *node) : " has no NUMA node to prefer";
    if (cards.empty()) {
      report({"topology", Status::ok, text + ", and there is no card to place it by"});
      continue;
    }
    for (const std::string& card : cards)
      text += fmt::format(", {} from {}", to_string(pipeline::distance_to_card(gpu, card)), card);
    const std::string& nearest = cards[topology.nearest(gpu, cards)];
    const engine::Distance distance = pipeline::distance_to_card(gpu, nearest);
    text += fmt::format(
        "; through the nearest, {}, frames would be sent {} and received {}", nearest,
        describe_limit(routing.send_limit.value_or(pipeline::default_limit(distance, Direction::send))),
        describe_limit(
            routing.receive_limit.value_or(pipeline::default_limit(distance, Direction::receive))));
    if (distance <= engine::Distance::c2c) {
      report({"topology", Status::ok, text});
    } else {
      report({"topology", distance == engine::Distance::sys ? Status::warning : Status::note, text,
              "put a card under the GPU's PCIe switch; or compare `doctor --peer` with the GPUDirect limits "
              "at 0 and at inf"});
    }
  }
}

}  // namespace framecast::doctor
