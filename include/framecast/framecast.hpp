#pragma once

// The whole SDK.

#include "framecast/client.hpp"
#include "framecast/core/error.hpp"
#include "framecast/core/limits.hpp"
#include "framecast/stage.hpp"
