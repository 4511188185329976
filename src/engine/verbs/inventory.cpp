#include "engine/verbs/inventory.hpp"

#include <cstring>
#include <span>

#include "engine/net/address.hpp"
#include "engine/verbs/handles.hpp"

namespace framecast::engine::verbs {
namespace {

constexpr std::uint32_t kAmazon = 0x1d0f;

std::vector<std::string> ipv4_gids(ibv_context* context, std::uint8_t port, int entries) {
  std::vector<std::string> gids;
  for (int index = 0; index < entries; ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, port, static_cast<std::uint32_t>(index), &entry, 0) != 0) continue;
    in6_addr address{};
    std::memcpy(&address, entry.gid.raw, sizeof address);
    if (entry.gid_type == IBV_GID_TYPE_ROCE_V2 && IN6_IS_ADDR_V4MAPPED(&address)) {
      gids.push_back(Address(ntohl(address.s6_addr32[3]), 0).host());
    }
  }
  return gids;
}

void add_ports(ibv_device* device, std::vector<PortFacts>& ports) {
  const std::string name = ibv_get_device_name(device);
  const Owner<ibv_context, ibv_close_device> context(ibv_open_device(device));
  ibv_device_attr limits{};
  if (!context || ibv_query_device(context.get(), &limits) != 0) {
    ports.push_back({.device = name, .trouble = "cannot be opened: " + error_text()});
    return;
  }
  for (std::uint8_t number = 1; number != 0 && number <= limits.phys_port_cnt; ++number) {
    ibv_port_attr port{};
    if (ibv_query_port(context.get(), number, &port) != 0) continue;
    const char* kind = port.link_layer == IBV_LINK_LAYER_ETHERNET ? "RoCE" : "InfiniBand";
    if (limits.vendor_id == kAmazon) kind = "EFA";
    ports.push_back(
        {.device = name,
         .number = number,
         .kind = device->transport_type == IBV_TRANSPORT_IWARP ? "iWARP" : kind,
         .trouble = port.state == IBV_PORT_ACTIVE ? "" : std::string("is ") + ibv_port_state_str(port.state),
         .mtu = std::size_t{128} << port.active_mtu,
         .largest_mtu = std::size_t{128} << port.max_mtu,
         .multicasts = limits.max_mcast_grp > 0 && device->transport_type != IBV_TRANSPORT_IWARP,
         .gids = ipv4_gids(context.get(), number, port.gid_tbl_len)});
  }
}

}  // namespace

std::vector<PortFacts> list_ports() {
  int count = 0;
  const Owner<ibv_device*, ibv_free_device_list> devices(ibv_get_device_list(&count));
  std::vector<PortFacts> ports;
  if (!devices) return ports;
  for (ibv_device* device : std::span(devices.get(), static_cast<std::size_t>(count)))
    add_ports(device, ports);
  return ports;
}

}  // namespace framecast::engine::verbs
