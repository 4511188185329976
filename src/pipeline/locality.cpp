#include "pipeline/locality.hpp"

#include "engine/device.hpp"
#include "engine/fail.hpp"
#include "engine/verbs/port.hpp"

namespace framecast::pipeline {
namespace {

using engine::Distance;
using engine::Interface;
using engine::Topology;

// RDMA needs an IPv4 address, whatever the way to the registry.
std::vector<Interface> candidates(const Routing& routing, Direction direction, engine::Address peer,
                                  bool rdma) {
  std::vector<Interface> all = routing.interfaces;
  const bool routed = all.empty();
  if (routed) all.push_back(engine::interface_towards(peer));
  if (routed && (!rdma || all.front().address.is_loopback())) return all;
  const std::vector<Interface> present = engine::usable_interfaces();
  const engine::Address like = rdma && peer.is_ipv6() ? engine::Address() : peer;
  for (Interface& one : all) one = one.among(present, like).value_or(one);
  // The way to the registry is often a management network, beside the fabric.
  for (const Interface& other : present) {
    const bool useful = direction == Direction::send ? !other.address.is_loopback() : other.on_subnet(peer);
    if (routed && useful && !other.address.is_ipv6() && other.index != all.front().index)
      all.push_back(other);
  }
  if (direction == Direction::receive) {
    std::erase_if(all, [&](const Interface& one) { return one.address.family() != peer.family(); });
    if (all.empty()) {
      engine::fail(ErrorCode::unavailable, "no interface that is named has an IPv{} address, to reach {}",
                   peer.is_ipv6() ? 6 : 4, peer.host());
    }
  }
  const auto elsewhere = [&](const Interface& one) { return !one.on_subnet(peer); };
  if (direction == Direction::receive && !std::ranges::all_of(all, elsewhere)) std::erase_if(all, elsewhere);
  const auto down = [&](const Interface& one) { return !one.among(present, like); };
  if (!std::ranges::all_of(all, down)) std::erase_if(all, down);
  return all;
}

Locality with_card(const Interface& interface) try {
  const engine::verbs::Port port(interface);
  return {interface, port.name(), port.multicasts()};
} catch (const Error&) {
  return {interface};
}

const std::string& device_of(const Locality& locality) {
  return locality.card.empty() ? locality.interface.name : locality.card;
}

bool has_c2c(const std::string& gpu) try {
  return std::ranges::any_of(engine::list_gpus(),
                             [&](const engine::Gpu& one) { return one.c2c && one.bus_address == gpu; });
} catch (const Error&) {
  return false;
}

}  // namespace

Distance distance_to_card(const std::string& gpu, const std::string& card) {
  const Distance distance = Topology::of_host().distance(gpu, card);
  return with_c2c(distance) != distance && has_c2c(gpu) ? Distance::c2c : distance;
}

std::optional<unsigned> node_of_gpu(const std::string& gpu) {
  return gpu.empty() ? std::nullopt : Topology::of_host().node_of(gpu);
}

std::vector<Locality> choose_rails(const Routing& routing, const std::string& gpu, Direction direction,
                                   engine::Address peer, bool rdma) {
  std::vector<Locality> localities;
  for (Interface& one : candidates(routing, direction, peer, rdma)) {
    one.ports = routing.ports;
    localities.push_back(rdma ? with_card(one) : Locality{one});
  }
  // With no card at all, the first is left to fail with its own reason.
  std::ranges::stable_partition(localities, [](const Locality& locality) { return !locality.card.empty(); });
  if (!localities.front().card.empty())
    std::erase_if(localities, [](const Locality& locality) { return locality.card.empty(); });
  if (gpu.empty() && localities.front().interface.address.is_loopback()) return {localities.front()};

  const Topology& topology = Topology::of_host();
  const auto placed = [&](Locality locality) {
    locality.distance = distance_to_card(gpu, device_of(locality));
    locality.node = topology.node_of(device_of(locality));
    if (!locality.node) locality.node = node_of_gpu(gpu);
    return locality;
  };
  std::vector<std::string> devices(localities.size());
  std::ranges::transform(localities, devices.begin(), device_of);
  const Locality nearest =
      placed(localities[rdma && localities.front().card.empty() ? 0 : topology.nearest(gpu, devices)]);
  std::vector rails{nearest};
  if (routing.interfaces.empty() || nearest.interface.address.is_loopback()) return rails;
  for (const Locality& candidate : localities) {
    const Locality other = placed(candidate);
    const Interface& one = other.interface;
    const auto same = [&](const Locality& rail) { return rail.interface.name == one.name; };
    if (std::ranges::none_of(rails, same) && other.distance == nearest.distance &&
        other.multicasts == nearest.multicasts && one.mtu == nearest.interface.mtu &&
        one.address.family() == nearest.interface.address.family() && !one.address.is_loopback())
      rails.push_back(other);
  }
  return rails;
}

Locality choose_locality(const Routing& routing, const std::string& gpu, Direction direction,
                         engine::Address peer, bool rdma) {
  return choose_rails(routing, gpu, direction, peer, rdma).front();
}

// Through a host bridge a card reads a GPU slowly, and writes to it less so. A copy costs about 7 us, which
// only small frames notice. Between sockets, peer traffic can fall to a twentieth.
std::size_t default_limit(Distance distance, Direction direction) {
  if (distance == Distance::sys) return 0;
  if (distance != Distance::phb && distance != Distance::node) return SIZE_MAX;
  return direction == Direction::send ? 16U << 10U : 256U << 10U;
}

std::string staging_reason(const Routing& routing, Distance distance, Direction direction,
                           std::size_t frame_bytes, bool strict) {
  const bool sends = direction == Direction::send;
  const std::optional<std::size_t> given = sends ? routing.send_limit : routing.receive_limit;
  const std::size_t limit = given.value_or(strict ? SIZE_MAX : default_limit(distance, direction));
  if (frame_bytes <= limit) return {};
  return fmt::format(
      "frames of {} B are over the limit of {} B for GPUDirect {}, which FRAMECAST_GPU_DIRECT_{}_LIMIT sets",
      frame_bytes, limit, sends ? "sends" : "receives", sends ? "SEND" : "RECEIVE");
}

}  // namespace framecast::pipeline
