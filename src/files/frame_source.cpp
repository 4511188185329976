#include "files/frame_source.hpp"

#include <filesystem>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/text.hpp"
#include "files/array_source.hpp"
#include "files/capture_reader.hpp"
#include "files/capture_source.hpp"
#include "files/file_kind.hpp"
#include "files/hdf5/dataset_reader.hpp"
#include "files/named_file.hpp"
#include "files/output_format.hpp"
#include "files/sensor_source.hpp"
#include "files/tiff/tiff_reader.hpp"
#include "images/raster.hpp"

namespace framecast::files {
namespace {

bool named_stack(const std::string& path) {
  return named_as(path, kHdf5Suffixes) || named_as(path, kTiffSuffixes);
}

bool named_as_shaped(const std::string& path) {
  return named_stack(path) || named_as(path, "npy|npz");
}

std::unique_ptr<FrameSource> open_raw(InputFile file, const std::string& path, const SourceOptions& options) {
  file = unpack_as_named(std::move(file), path, options.dataset);
  if (file.packed() && (file.peek(6) == "\x93NUMPY" || CaptureReader::knows(file.peek(4)))) {
    engine::fail(ErrorCode::invalid_argument,
                 "it holds an array or a capture, and not raw records; leave --frame-bytes out");
  }
  return std::make_unique<ArraySource>(std::move(file), options.frame_bytes);
}

std::unique_ptr<FrameSource> open_stack(FileKind kind, InputFile& file, const std::string& path,
                                        const SourceOptions& options) {
  engine::refuse_if(options.frame_bytes.has_value(),
                    "its frames have their own size; leave --frame-bytes out");
  const std::string dataset = file.packed() && !named_as(path, kHdf5Suffixes) ? "" : options.dataset;
  const NamedFile named(file, path);  // The reader keeps it open.
  return open_isolated(engine::quote(path), [&] {
    return kind == FileKind::hdf5 ? hdf5::open_dataset(named.path(), dataset, options.shape)
                                  : tiff::open_stack({named.path()});
  });
}

std::unique_ptr<FrameSource> open_file(InputFile file, const std::string& path,
                                       const SourceOptions& options) {
  if (!options.frame_bytes && named_as(path, "vdif"))
    engine::fail(ErrorCode::invalid_argument, "it is named as VDIF; give --assemble vdif");
  const bool named_capture = options.ports || named_as(path, "pcap|pcapng");
  if (options.frame_bytes && !named_capture && !named_as(path, "npy|npz"))
    return open_raw(std::move(file), path, options);
  const FileKind kind = identify(file, named_as(path, kHdf5Suffixes) ? "" : options.dataset);
  if (kind == FileKind::hdf5 || kind == FileKind::tiff) return open_stack(kind, file, path, options);
  if (kind == FileKind::unknown && named_stack(path)) {
    engine::fail(ErrorCode::invalid_argument, "it is {}",
                 file.peek(1).empty() ? "empty" : "not an HDF5 or TIFF file, or its start is damaged");
  }
  if (kind == FileKind::mcap)
    engine::fail(ErrorCode::invalid_argument, "it is a recording; use framecast replay");
  if (kind != FileKind::capture && options.ports && !file.peek(1).empty())
    engine::fail(ErrorCode::invalid_argument, "it is not a pcap or pcapng capture, so it takes no --port");
  if (kind == FileKind::capture || (kind == FileKind::unknown && named_capture))
    return open_capture(std::move(file), options);
  return std::make_unique<ArraySource>(std::move(file), options.frame_bytes, true);
}

std::unique_ptr<FrameSource> open_place(const std::string& place, SourceOptions options,
                                        std::optional<std::size_t> shaped_bytes) {
  if (place.starts_with(kSensorScheme)) {
    if (!options.frame_bytes) options.frame_bytes = shaped_bytes;
    return open_sensor(place.substr(kSensorScheme.size()), options);
  }
  std::error_code ignored;
  const bool folder = place != "-" && std::filesystem::is_directory(place, ignored);
  std::optional<InputFile> file;
  const std::string name = folder ? engine::quote(place) : file.emplace(place).name();
  try {
    if (!file) return open_isolated(name, [&] { return tiff::open_stack(tiff::files_in(place)); });
    if (!options.frame_bytes && !named_as_shaped(place)) options.frame_bytes = shaped_bytes;
    return open_file(std::move(*file), place, options);
  } catch (const Error& error) {
    throw InputFile::about(name, error);
  }
}

// A file's own shape and type stand, unless they are only bytes.
Description as_stated(Description description, const SourceOptions& options) {
  const bool bytes = description.shape.size() <= 1 && description.dtype == DType::u8;
  if (!bytes && (options.dtype.value_or(description.dtype) != description.dtype ||
                 (!options.shape.empty() && options.shape != description.shape))) {
    engine::fail(ErrorCode::invalid_argument, "the file's frames are {}; leave --shape and --dtype out",
                 to_string(description));
  }
  description.dtype = options.dtype.value_or(description.dtype);
  if (!options.format.empty()) description.format = options.format;
  const std::size_t element = element_bytes(description.dtype);
  if (!options.shape.empty()) {
    description.shape = options.shape;
  } else if (bytes && !description.shape.empty()) {
    if (description.frame_bytes % element != 0) {
      engine::fail(ErrorCode::invalid_argument, "a frame of {} B is not a whole number of {} elements",
                   description.frame_bytes, to_string(description.dtype));
    }
    description.shape = {description.frame_bytes / element};
  }
  control::check_description(description);
  return description;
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

DescribedSource open_source(const std::string& place, const SourceOptions& options) {
  std::optional<std::size_t> shaped_bytes;
  if (!options.shape.empty()) {
    shaped_bytes = images::whole_frame_bytes(
        {.shape = options.shape, .dtype = options.dtype.value_or(DType::u8), .format = options.format});
    if (!shaped_bytes && !options.frame_bytes && !named_as_shaped(place)) {
      engine::fail(
          ErrorCode::invalid_argument,
          "a frame's size does not follow from this shape and the format {}; give HEIGHT,WIDTH and, for "
          "packed colours, their number, or give --frame-bytes",
          engine::quote(options.format));
    }
  }
  std::unique_ptr<FrameSource> frames = open_place(place, options, shaped_bytes);
  Description description = as_stated(frames->description(), options);
  return {std::move(frames), std::move(description)};
}

}  // namespace framecast::files
