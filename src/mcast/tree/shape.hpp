#pragma once

#include <span>

#include "mcast/protocol/packet_batch.hpp"

namespace framecast::mcast {

/// Up to so many hosts form a chain, in which each sends the stream once. More form a binary tree, whose
/// depth stays within what credit and latency allow.
inline constexpr std::size_t kLongestChain = 16;
/// On its own host, a forwarder has up to this many children more.
inline constexpr std::size_t kNearChildren = 4;
inline constexpr std::size_t kMaxChildren = 2 + kNearChildren;

/// No node is above one that is owed more.
enum class Tier : std::uint8_t { lossless, guest, lossy };

struct TreeNode {
  PeerId id = kEveryone;
  HostAddress host{};
  Tier tier = Tier::lossless;
  bool forwards = true;
  bool rooted = false;        ///< It can reach no parent but the publisher.
  PeerId parent = kEveryone;  ///< The publisher.
};

/// Gives each node its parent, and sorts parents before their children. Of equal nodes, the earlier go
/// higher. A host takes the stream in once, as far as its nodes
/// forward. Returns whether the hosts are few enough for a chain.
bool shape_tree(std::span<TreeNode> nodes);

}  // namespace framecast::mcast
