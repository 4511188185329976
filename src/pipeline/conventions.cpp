#include "pipeline/conventions.hpp"

#include <algorithm>

#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::pipeline {

std::string trace_name(const engine::Device& device, std::string_view action, const std::string& stream) {
  return device.has_streams() ? fmt::format("{} {}", action, stream) : "";
}

std::string describe_way(const Path& path) {
  return std::string(to_string(path.transport)) + (path.interface.empty() ? "" : " on " + path.interface);
}

void check_sealable(bool require_gpu_direct) {
  if (!require_gpu_direct) return;
  engine::fail(
      ErrorCode::unavailable,
      "GPUDirect is required, but the stream is sealed, which takes the CPU; on a fabric that you trust, "
      "name the stream in the daemon's tls.clear_streams");
}

void check_positive(std::string_view what, Timeout timeout) {
  if (timeout <= Timeout::zero()) engine::fail(ErrorCode::invalid_argument, "{} must be above zero", what);
}

std::uint32_t slot_count(std::size_t wanted, std::size_t frame_bytes, bool live) {
  if (wanted > limits::kSlots) {
    engine::fail(ErrorCode::invalid_argument, "{} slots is over the limit of {}", wanted, limits::kSlots);
  }
  const std::size_t bytes = (live ? 256U : 64U) << 20U;
  const auto fitting =
      std::clamp<std::size_t>(bytes / std::max<std::size_t>(frame_bytes, 1), 4, live ? 16384 : 1024);
  return static_cast<std::uint32_t>(wanted != 0 ? wanted : fitting);
}

void check_fits(const char* what, std::size_t size, std::size_t room) {
  if (room < size)
    engine::fail(ErrorCode::invalid_argument, "{} of {} B does not fit in {} B", what, size, room);
}

void warn_at_close(const std::string& failure) {
  engine::log_warning(failure);
  engine::flush_log();
}

void fail_empty(const char* what) {
  engine::fail(ErrorCode::invalid_argument, "this {}", what);
}

}  // namespace framecast::pipeline
