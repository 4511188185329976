#pragma once

#include <string_view>

/// The log goes to standard error. FRAMECAST_LOG sets its level: info, warn (the default) or off.
namespace framecast::engine {

void log_info(std::string_view line);
void log_warning(std::string_view line);

}  // namespace framecast::engine
