#pragma once

// The whole SDK, but for framecast/device.cuh, which is for kernels.

#include "framecast/client.hpp"
#include "framecast/core/error.hpp"
#include "framecast/core/limits.hpp"
#include "framecast/gather.hpp"
#include "framecast/graph.hpp"
#include "framecast/parts.hpp"
#include "framecast/resident.hpp"
#include "framecast/stage.hpp"
#include "framecast/synchronizer.hpp"
