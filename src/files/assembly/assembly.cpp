#include "files/assembly/assembly.hpp"

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "files/assembly/file_assembly.hpp"
#include "files/assembly/sensor_assembly.hpp"
#include "files/assembly/vdif_file.hpp"
#include "files/capture_source.hpp"
#include "files/file_kind.hpp"

namespace framecast::files {
namespace {

constexpr std::size_t kOpenBytes = 128U << 20U;
constexpr std::size_t kMaxOpenFrames = 16384;

std::unique_ptr<PacketFormat> format_for(const Layout& layout, const PacketFormat::Options& options) {
  if (layout.protocol == Layout::Protocol::vdif) return vdif_format(options);
  if (options.frames_per_second)
    engine::fail(ErrorCode::invalid_argument, "--frames-per-second is for --assemble vdif");
  return layout.protocol == Layout::Protocol::spead ? spead_format(layout, options)
                                                    : numbered_format(layout, options);
}

std::unique_ptr<FrameSource> open_datagrams(InputFile file, const Layout& layout,
                                            const SourceOptions& reading) {
  const FileKind kind = identify(file, reading.dataset);
  if (kind == FileKind::capture) return open_capture(std::move(file), {.ports = reading.ports});
  if (kind != FileKind::unknown || layout.protocol != Layout::Protocol::vdif || reading.ports)
    engine::fail(ErrorCode::invalid_argument,
                 "it is not a pcap or pcapng capture, so it has no packets to assemble");
  return open_vdif_file(std::move(file));
}

// Lets the format see the whole file. One in which nothing fits the layout is refused.
void survey(FrameSource& datagrams, PacketFormat& format) {
  std::vector<std::byte> datagram(datagrams.description().frame_bytes);
  std::string first_rejection;
  bool any = false;
  while (const std::optional<FrameSource::Sample> sample = datagrams.read(datagram)) {
    const std::size_t bytes = sample->bytes.value_or(0);
    const std::optional<Rejection> why = format.survey(std::span(datagram).first(bytes));
    any = any || !why;
    if (why && !why->empty() && first_rejection.empty())
      first_rejection = fmt::format(": the first, of {} B, {}", bytes, *why);
  }
  if (!any)
    engine::fail(ErrorCode::invalid_argument, "it has no packet that fits the layout{}", first_rejection);
  datagrams.rewind();
}

}  // namespace

Assembly::Assembly(std::unique_ptr<PacketFormat> format, const Options& options)
    : format_(std::move(format)) {
  const Description description = format_->description();
  control::check_description(description);
  config_ = {.buffers = options.reorder.value_or(
                 std::clamp<std::size_t>(kOpenBytes / description.frame_bytes, 4, 1024)),
             .step = format_->step(),
             .pause = options.deadline};
  if (config_.buffers == 0 || config_.buffers > kMaxOpenFrames)
    engine::fail(ErrorCode::invalid_argument, "--reorder must be from 1 to {}", kMaxOpenFrames);
}

std::unique_ptr<Assembly> Assembly::open(const std::string& place, const SourceOptions& reading,
                                         const Options& options) {
  constexpr std::uint64_t kMaxVdifRate = 1U << 24U;
  if (options.frames_per_second == 0U || options.frames_per_second > kMaxVdifRate)
    engine::fail(ErrorCode::invalid_argument, "--frames-per-second must be from 1 to {}", kMaxVdifRate);
  const Layout layout = load_layout(options.layout);
  const auto format_at = [&](PortRange ports) {
    return format_for(layout, {ports.count, reading.frame_bytes, options.frames_per_second});
  };
  if (place.starts_with(kSensorScheme)) {
    const std::size_t colon = place.rfind(':');
    const std::optional<PortRange> ports = PortRange::parse(place.substr(colon + 1));
    if (!ports || reading.ports) {
      engine::fail(ErrorCode::invalid_argument,
                   "give udp://HOST:PORT, or udp://HOST:FIRST-LAST for up to {} ports, and no --port",
                   PortRange::kMaxPorts);
    }
    const std::string host = place.substr(kSensorScheme.size(), colon - kSensorScheme.size());
    const engine::Address first = engine::Address::resolve(fmt::format("{}:{}", host, ports->first));
    return assemble_sensor(format_at(*ports), first, ports->count, reading, options);
  }
  std::unique_ptr<PacketFormat> format = format_at(reading.ports.value_or(PortRange()));
  InputFile file(place);
  const std::string name = file.name();
  std::unique_ptr<FrameSource> datagrams;
  try {
    datagrams = open_datagrams(std::move(file), layout, reading);
    if (datagrams->length()) survey(*datagrams, *format);
  } catch (const Error& error) {
    throw InputFile::about(name, error);
  }
  return std::make_unique<FileAssembly>(std::move(format), std::move(datagrams), reading, options);
}

}  // namespace framecast::files
