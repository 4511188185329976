#pragma once

#include "engine/verbs/port.hpp"

namespace framecast::engine::verbs {

/// Registers payload memory, or returns nothing if it must be staged. A card may accept GPU memory and yet
/// not reach it, as when ACS or an IOMMU redirects peer traffic, so real bytes are moved first. Blocks.
/// Throws `unavailable` if the card fails meanwhile.
std::optional<Registration> reach(Port& port, Device& device, Bytes range, unsigned access);

}  // namespace framecast::engine::verbs
