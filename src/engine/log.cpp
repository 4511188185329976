#include "engine/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "engine/host.hpp"

namespace framecast::engine {
namespace {

// Not in spdlog's registry, so a program's own use of spdlog is left alone.
spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("framecast", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%H:%M:%S.%e framecast %l: %v");
    made.set_level(spdlog::level::from_str(environment("FRAMECAST_LOG", "warn")));
    return made;
  }();
  return instance;
}

}  // namespace

void set_log_level(const std::string& level) {
  logger().set_level(spdlog::level::from_str(level));
}

void log_info(std::string_view line) {
  logger().info(line);
}

void log_warning(std::string_view line) {
  logger().warn(line);
}

}  // namespace framecast::engine
