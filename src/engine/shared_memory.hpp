#pragma once

#include "engine/device.hpp"

/// Host memory that other processes map from a descriptor. It has no name, so nothing is left behind.
namespace framecast::engine {

enum class Access : std::uint8_t { read, write };

/// Zeroed and faulted in. Nobody can resize it, and `others` is the most that they can map it with.
SharedBuffer allocate_shared_host(std::size_t bytes, Access others);

/// Throws unless `file` holds that many bytes and can never shrink, so that no access can fault.
Buffer map_shared_host(const Fd& file, std::size_t bytes, Access access);

}  // namespace framecast::engine
