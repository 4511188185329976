#pragma once

#include "mcast/protocol/peer.hpp"

namespace framecast::mcast {

/// Lets a tree's lane go on without the lossless subscribers whose programs hold their frames, so that they
/// delay nobody until the window is full. Each costs the publisher a copy of what passes it. So of those that
/// are only slow, one is outrun, if the publisher `has_spare_copy`.
void outrun_holders(std::span<Peer* const> members, const Lane& lane, bool has_spare_copy, Time now);

}  // namespace framecast::mcast
