#include "mcast/tree/shape.hpp"

#include <algorithm>
#include <deque>
#include <map>

namespace framecast::mcast {

bool shape_tree(std::span<TreeNode> nodes) {
  using Places = std::deque<PeerId>;  // Each entry is room for one child of that node.
  std::multimap<std::tuple<Tier, bool, bool>, TreeNode> sorted;  // Equal ones keep their order.
  for (const TreeNode& node : nodes)
    sorted.emplace(std::tuple(node.tier, !node.forwards, !node.rooted), node);
  std::ranges::transform(sorted, nodes.begin(), [](const auto& entry) { return entry.second; });
  std::map<HostAddress, Places> near;
  for (const TreeNode& node : nodes) near.try_emplace(node.host);
  Places far{kEveryone};
  Places spare;
  const bool chain = near.size() <= kLongestChain;

  for (TreeNode& node : nodes) {
    Places& here = near[node.host];
    const bool enters_host = here.empty() || node.rooted;
    Places& places = !enters_host ? here : far.empty() ? spare : far;
    const bool placed = !places.empty() && (!node.rooted || places.front() == kEveryone);
    node.parent = placed ? places.front() : kEveryone;
    if (placed) places.pop_front();
    if (!node.forwards) continue;
    here.insert(here.end(), kNearChildren, node.id);
    if (!enters_host) continue;
    far.push_back(node.id);
    (chain ? spare : far).push_back(node.id);
  }
  return chain;
}

}  // namespace framecast::mcast
