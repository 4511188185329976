#include "engine/topology.hpp"

#include <hwloc.h>

#include <array>

#include "engine/log.hpp"

namespace framecast::engine {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)>;

constexpr unsigned kNvidia = 0x10DE;
constexpr unsigned kDisplayClass = 0x03;
// A switch is an upstream port with downstream ports under it, and each of those has a device.
constexpr std::ptrdiff_t kSwitchDepth = 2;

Bitmap new_bitmap() {
  return {hwloc_bitmap_alloc(), hwloc_bitmap_free};
}

hwloc_obj_t find_device(hwloc_topology_t hwloc, const std::string& name) {
  if (hwloc == nullptr) return nullptr;
  for (hwloc_obj_t device = nullptr; (device = hwloc_get_next_osdev(hwloc, device)) != nullptr;) {
    if (device->name == nullptr || device->name != name) continue;
    return device->parent->type == HWLOC_OBJ_PCI_DEVICE ? device->parent : nullptr;
  }
  return hwloc_get_pcidev_by_busidstring(hwloc, name.c_str());
}

std::array<unsigned, 3> slot_of(hwloc_obj_t device) {
  const auto& pci = device->attr->pcidev;
  return {pci.domain, pci.bus, pci.dev};
}

std::vector<hwloc_obj_t> bridges_above(hwloc_obj_t device) {
  std::vector<hwloc_obj_t> bridges;
  for (hwloc_obj_t above = device->parent; above->type == HWLOC_OBJ_BRIDGE; above = above->parent) {
    bridges.push_back(above);
  }
  return bridges;
}

Distance distance_between(hwloc_topology_t hwloc, hwloc_obj_t one, hwloc_obj_t other) {
  if (one == nullptr || other == nullptr) return Distance::unknown;
  const std::vector<hwloc_obj_t> ours = bridges_above(one);
  const std::vector<hwloc_obj_t> theirs = bridges_above(other);
  const auto common = std::ranges::find_first_of(ours, theirs);
  if (common == ours.end()) {
    return hwloc_bitmap_intersects(hwloc_get_non_io_ancestor_obj(hwloc, one)->nodeset,
                                   hwloc_get_non_io_ancestor_obj(hwloc, other)->nodeset) != 0
               ? Distance::node
               : Distance::sys;
  }
  if ((*common)->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST) return Distance::phb;
  const std::ptrdiff_t between =
      std::max(common - ours.begin(), std::ranges::find(theirs, *common) - theirs.begin());
  return between < kSwitchDepth ? Distance::pix : Distance::pxb;
}

}  // namespace

std::string_view to_string(Distance distance) {
  constexpr std::array kNames{"PIX", "PXB", "C2C", "PHB", "NODE", "SYS", "unknown"};
  return kNames.at(static_cast<std::size_t>(distance));
}

const Topology& Topology::of_host() {
  static const auto* const host = new Topology("");  // Never destroyed, as threads may use it at exit.
  return *host;
}

Topology::Topology(const std::string& xml) : hwloc_(nullptr, hwloc_topology_destroy) {
  hwloc_topology_t hwloc = nullptr;
  if (hwloc_topology_init(&hwloc) != 0) return;
  hwloc_.reset(hwloc);
  // These would load GPU drivers, or call X displays.
  for (const char* component : {"cuda", "gl", "levelzero", "nvml", "opencl", "rsmi"}) {
    hwloc_topology_set_components(hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  hwloc_topology_set_flags(hwloc,
                           HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING | HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_io_types_filter(hwloc, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  const bool given =
      xml.empty() || hwloc_topology_set_xmlbuffer(hwloc, xml.c_str(), static_cast<int>(xml.size() + 1)) == 0;
  if (given && hwloc_topology_load(hwloc) == 0) return;
  hwloc_.reset();
  log_warning("hwloc cannot describe this host, so cards and NUMA nodes are chosen blindly");
}

Distance Topology::distance(const std::string& one, const std::string& other) const {
  return distance_between(hwloc_.get(), find_device(hwloc_.get(), one), find_device(hwloc_.get(), other));
}

std::size_t Topology::nearest(const std::string& gpu, const std::vector<std::string>& cards) const {
  hwloc_topology_t hwloc = hwloc_.get();
  hwloc_obj_t own = find_device(hwloc, gpu);
  if (own == nullptr || cards.empty()) return 0;
  const auto best_for = [&](hwloc_obj_t device) {
    std::vector<std::size_t> best;
    Distance least = Distance::unknown;
    for (std::size_t card = 0; card < cards.size(); ++card) {
      hwloc_obj_t port = find_device(hwloc, cards[card]);
      // Another port of one card brings no more bandwidth, and often leads to another network.
      const auto same_slot = [&](std::size_t earlier) {
        return port != nullptr && find_device(hwloc, cards[earlier]) != nullptr &&
               slot_of(find_device(hwloc, cards[earlier])) == slot_of(port);
      };
      if (std::ranges::any_of(best, same_slot)) continue;
      const Distance away = distance_between(hwloc, device, port);
      if (away < least) best.clear();
      if (away <= least) best.push_back(card);
      least = std::min(least, away);
    }
    return best;
  };
  const std::vector<std::size_t> best = best_for(own);
  if (distance(gpu, cards[best.front()]) == Distance::unknown) return 0;
  std::size_t turn = 0;
  for (hwloc_obj_t other = nullptr; (other = hwloc_get_next_pcidev(hwloc, other)) != own;) {
    const bool is_gpu =
        other->attr->pcidev.vendor_id == kNvidia && other->attr->pcidev.class_id >> 8U == kDisplayClass;
    if (is_gpu && best_for(other) == best) ++turn;
  }
  return best[turn % best.size()];
}

std::optional<unsigned> Topology::node_of(const std::string& device) const {
  hwloc_obj_t found = find_device(hwloc_.get(), device);
  if (found == nullptr) return std::nullopt;
  hwloc_const_nodeset_t near = hwloc_get_non_io_ancestor_obj(hwloc_.get(), found)->nodeset;
  const bool anywhere = hwloc_bitmap_isequal(near, hwloc_topology_get_topology_nodeset(hwloc_.get())) != 0;
  if (anywhere || hwloc_bitmap_iszero(near) != 0) return std::nullopt;
  return static_cast<unsigned>(hwloc_bitmap_first(near));
}

void Topology::run_on(unsigned node) const {
  const Bitmap cpus = new_bitmap();
  if (hwloc_get_cpubind(hwloc_.get(), cpus.get(), HWLOC_CPUBIND_THREAD) != 0) return;
  hwloc_bitmap_and(cpus.get(), cpus.get(), hwloc_get_numanode_obj_by_os_index(hwloc_.get(), node)->cpuset);
  if (hwloc_bitmap_iszero(cpus.get()) == 0) hwloc_set_cpubind(hwloc_.get(), cpus.get(), HWLOC_CPUBIND_THREAD);
}

NodeScope::NodeScope(std::optional<unsigned> node) {
  if (!node) return;
  constexpr int kFlags = HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET;
  hwloc_topology_t hwloc = Topology::of_host().hwloc_.get();
  const Bitmap nodes = new_bitmap();
  hwloc_membind_policy_t policy{};
  if (hwloc_get_membind(hwloc, nodes.get(), &policy, kFlags) != 0 || policy != HWLOC_MEMBIND_FIRSTTOUCH)
    return;
  hwloc_bitmap_only(nodes.get(), *node);
  if (hwloc_set_membind(hwloc, nodes.get(), HWLOC_MEMBIND_BIND, kFlags) == 0) bound_ = hwloc;
}

NodeScope::~NodeScope() {
  if (bound_ == nullptr) return;
  hwloc_set_membind(bound_, hwloc_topology_get_topology_nodeset(bound_), HWLOC_MEMBIND_DEFAULT,
                    HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET);
}

}  // namespace framecast::engine
