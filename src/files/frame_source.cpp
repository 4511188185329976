#include "files/frame_source.hpp"

#include "engine/fail.hpp"
#include "engine/text.hpp"
#include "files/array_source.hpp"
#include "files/capture_reader.hpp"
#include "files/capture_source.hpp"
#include "files/file_kind.hpp"
#include "files/sensor_source.hpp"

namespace framecast::files {
namespace {

std::unique_ptr<FrameSource> open_raw(InputFile file, const std::string& path, const SourceOptions& options) {
  file = unpack_as_named(std::move(file), path, options.dataset);
  if (file.packed() && (file.peek(6) == "\x93NUMPY" || CaptureReader::knows(file.peek(4)))) {
    engine::fail(ErrorCode::invalid_argument,
                 "it holds an array or a capture, and not raw records; leave --frame-bytes out");
  }
  return std::make_unique<ArraySource>(std::move(file), options.frame_bytes);
}

std::unique_ptr<FrameSource> open_file(InputFile file, const std::string& path,
                                       const SourceOptions& options) {
  if (!options.frame_bytes && named_as(path, "vdif"))
    engine::fail(ErrorCode::invalid_argument, "it is named as VDIF; give --assemble vdif");
  const bool named_capture = options.ports || named_as(path, "pcap|pcapng");
  if (options.frame_bytes && !named_capture && !named_as(path, "npy|npz"))
    return open_raw(std::move(file), path, options);
  const FileKind kind = identify(file, options.dataset);
  if (kind == FileKind::mcap)
    engine::fail(ErrorCode::invalid_argument, "it is a recording; use framecast replay");
  if (kind != FileKind::capture && options.ports && !file.peek(1).empty())
    engine::fail(ErrorCode::invalid_argument, "it is not a pcap or pcapng capture, so it takes no --port");
  if (kind == FileKind::capture || (kind == FileKind::unknown && named_capture))
    return open_capture(std::move(file), options);
  return std::make_unique<ArraySource>(std::move(file), options.frame_bytes, true);
}

}  // namespace

std::optional<PortRange> PortRange::parse(std::string_view text) {
  const std::size_t dash = text.find('-');
  std::uint16_t first = 0;
  std::uint16_t last = 0;
  if (!engine::parse_whole(text.substr(0, dash), first) ||
      !engine::parse_whole(dash == std::string_view::npos ? text : text.substr(dash + 1), last) ||
      last < first || last >= first + kMaxPorts)
    return std::nullopt;
  return PortRange{first, last - first + std::size_t{1}};
}

std::unique_ptr<FrameSource> open_source(const std::string& place, const SourceOptions& options) {
  if (place.starts_with(kSensorScheme)) return open_sensor(place.substr(kSensorScheme.size()), options);
  InputFile file(place);
  const std::string name = file.name();
  try {
    return open_file(std::move(file), place, options);
  } catch (const Error& error) {
    throw InputFile::about(name, error);
  }
}

}  // namespace framecast::files
