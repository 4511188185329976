#pragma once

#include <string>
#include <string_view>

/// The log goes to standard error. FRAMECAST_LOG_LEVEL sets its level: info, warn (the default) or off.
/// No call waits for it to be read.
namespace framecast::engine {

bool is_log_level(std::string_view level);
/// In place of FRAMECAST_LOG_LEVEL.
void set_log_level(const std::string& level);
void log_info(std::string_view line);
void log_warning(std::string_view line);
/// Waits, for up to a second, until what was logged has been written. It is also called at exit.
void flush_log();

}  // namespace framecast::engine
