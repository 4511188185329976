#pragma once

// What names and descriptions may be. The SDK checks early, and the registry again for any client.

#include <string_view>

#include "framecast/core/description.hpp"

namespace framecast::control {

void check_stream_name(std::string_view name);

/// For free text: UTF-8, and at most `most_bytes` long. `what` names it in the error.
void check_text(std::string_view what, std::string_view text, std::size_t most_bytes);

void check_description(const Description& description);

/// The bytes that the shape and strides span. Saturates rather than overflows.
std::size_t extent_bytes(const Description& description);

}  // namespace framecast::control
