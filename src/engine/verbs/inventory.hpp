#pragma once

#include <string>
#include <vector>

namespace framecast::engine::verbs {

/// What the verbs say of one RDMA port.
struct PortFacts {
  std::string device{};
  unsigned number = 0;
  std::string kind{};     ///< InfiniBand, RoCE, iWARP or EFA.
  std::string trouble{};  ///< Why it cannot be used: its state, or an error. Empty if it is active.
  std::size_t mtu = 0;
  std::size_t largest_mtu = 0;
  bool multicasts = false;
  std::vector<std::string> gids{};  ///< Those of RoCE v2 that stand for an IPv4 address, as that address.
};

/// Of every device on this host.
std::vector<PortFacts> list_ports();

}  // namespace framecast::engine::verbs
