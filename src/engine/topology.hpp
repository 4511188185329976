#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/basics.hpp"

struct hwloc_topology;

namespace framecast::engine {

/// What lies between two PCI devices, nearest first, by the names that `nvidia-smi topo -m` uses.
enum class Distance : std::uint8_t {
  pix,   ///< One PCIe switch.
  pxb,   ///< Several, and no host bridge.
  c2c,   ///< A CPU that NVLink joins to the GPU. Only CUDA knows of it: see `with_c2c`.
  phb,   ///< A host bridge.
  node,  ///< The way between two host bridges of one NUMA node.
  sys,   ///< The link between NUMA nodes.
  unknown,
};

std::string_view to_string(Distance distance);

/// What a distance that hwloc gives comes to for a GPU that has NVLink-C2C.
constexpr Distance with_c2c(Distance distance) {
  return distance == Distance::phb || distance == Distance::node ? Distance::c2c : distance;
}

/// A host's PCI devices and NUMA nodes, as hwloc sees them. Thread-safe. A device is named by its PCI
/// address, such as 0000:17:00.0, or by its name, such as eth0 or mlx5_0.
class Topology : Immovable {
 public:
  /// Found on first use. HWLOC_XMLFILE names a description to take instead.
  static const Topology& of_host();
  /// From hwloc's XML or, with none, of this host. It knows nothing if that fails.
  explicit Topology(const std::string& xml);

  [[nodiscard]] Distance distance(const std::string& one, const std::string& other) const;
  /// The index of the card that is nearest to the GPU, or else zero. GPUs that are as near to the same cards
  /// take them in turn.
  [[nodiscard]] std::size_t nearest(const std::string& gpu, const std::vector<std::string>& cards) const;
  /// Nothing on a host with one NUMA node, or if it is not known.
  [[nodiscard]] std::optional<unsigned> node_of(const std::string& device) const;

  /// Keeps the calling thread to those of its CPUs that are on the node, if any is.
  void run_on(unsigned node) const;

 private:
  friend class NodeScope;

  std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)> hwloc_;
};

/// While it lives, the pages that this thread touches first come from the node, while that has any. It leaves
/// alone a policy that the user has set, as with numactl.
class NodeScope : Immovable {
 public:
  explicit NodeScope(std::optional<unsigned> node);
  ~NodeScope();

 private:
  hwloc_topology* bound_ = nullptr;
};

}  // namespace framecast::engine
