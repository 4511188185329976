#include "engine/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink-inl.h>

#include "engine/fail.hpp"
#include "engine/fork.hpp"
#include "engine/host.hpp"
#include "engine/line_queue.hpp"

namespace framecast::engine {
namespace {

// The logger outlives a fork, and its lock must not.
struct SinkMutex {
  struct Held : std::mutex {};
  static void lock() { of_process<Held>().lock(); }
  static void unlock() { of_process<Held>().unlock(); }
};

class QueuedSink final : public spdlog::sinks::base_sink<SinkMutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {  // NOLINT(readability-identifier-naming)
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    of_process<LineQueue>().add({line.data(), line.size()});
  }
  void flush_() override {}  // NOLINT(readability-identifier-naming)
};

// Not in spdlog's registry, so a program's own use of spdlog is left alone. Never destroyed, as a client's
// threads may outlast the program's statics.
spdlog::logger& logger() {
  static auto* const instance = new spdlog::logger([] {
    spdlog::logger made("framecast", std::make_shared<QueuedSink>());
    std::ignore = std::atexit(flush_log);
    made.set_pattern("%H:%M:%S.%e framecast %l: %v");
    const std::string level = environment("FRAMECAST_LOG_LEVEL", "warn");
    const bool known = is_log_level(level);
    made.set_level(spdlog::level::from_str(known ? level : "warn"));
    if (!known) made.warn("FRAMECAST_LOG_LEVEL is " + quote(level) + ", and must be info, warn or off");
    return made;
  }());
  return *instance;
}

}  // namespace

bool is_log_level(std::string_view level) {
  return level == "info" || level == "warn" || level == "off";
}

void set_log_level(const std::string& level) {
  logger().set_level(spdlog::level::from_str(level));
}

void log_info(std::string_view line) {
  logger().info(line);
}

void flush_log() {
  of_process<LineQueue>().drain(std::chrono::seconds(1));
}

void log_warning(std::string_view line) {
  logger().warn(line);
}

}  // namespace framecast::engine
