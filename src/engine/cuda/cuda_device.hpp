#pragma once

#include "engine/device.hpp"

namespace framecast::engine {

/// For pinned or CUDA memory. Throws `unavailable`, saying what is missing.
std::shared_ptr<Device> open_cuda_device(Memory memory);

}  // namespace framecast::engine
