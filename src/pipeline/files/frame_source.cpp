#include "pipeline/files/frame_source.hpp"

#include <fnmatch.h>

#include <array>

#include "engine/fail.hpp"
#include "pipeline/files/array_source.hpp"
#include "pipeline/files/capture_source.hpp"
#include "pipeline/files/sensor_source.hpp"

namespace framecast::pipeline {
namespace {

using namespace std::string_view_literals;

// pcap in micro- and nanoseconds and either byte order, and pcapng.
constexpr std::array kCaptureMagic{"\xd4\xc3\xb2\xa1"sv, "\xa1\xb2\xc3\xd4"sv, "\x4d\x3c\xb2\xa1"sv,
                                   "\xa1\xb2\x3c\x4d"sv, "\n\r\r\n"sv};

bool has_capture_suffix(const std::string& path) {
  return fnmatch("*.@(pcap|pcapng)", path.c_str(), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

// Raw records may start with anything, so they are never told by their content.
bool is_capture(InputFile& file, const std::string& path, const SourceOptions& options) try {
  const bool named = options.port || has_capture_suffix(path);
  if (options.frame_bytes && !named && !has_npy_suffix(path)) return false;
  const std::string_view start = file.peek(4);
  if (start.starts_with("\x1f\x8b") || start == "\x28\xb5\x2f\xfd") {
    engine::fail(ErrorCode::invalid_argument, "it is compressed; unpack it, or pipe it through {} and give -",
                 start.front() == '\x1f' ? "zcat" : "zstdcat");
  }
  if (start == "\x89MCA")
    engine::fail(ErrorCode::invalid_argument, "it is a recording; use framecast replay");
  if (std::ranges::count(kCaptureMagic, start) > 0) return true;
  if (options.port && !start.empty())
    engine::fail(ErrorCode::invalid_argument, "it is not a pcap or pcapng capture, so it takes no --port");
  return named;
} catch (const Error& error) {
  throw file.about(error);
}

}  // namespace

std::unique_ptr<FrameSource> open_source(const std::string& place, const SourceOptions& options) {
  if (constexpr std::string_view kLive = "udp://"; place.starts_with(kLive)) {
    return open_sensor(place.substr(kLive.size()), options);
  }
  InputFile file(place);
  if (is_capture(file, place, options)) return open_capture(std::move(file), options);
  return std::make_unique<ArraySource>(std::move(file), options.frame_bytes, has_npy_suffix(place));
}

}  // namespace framecast::pipeline
