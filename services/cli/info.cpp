// `info`: what a file holds.
#include <fmt/chrono.h>
#include <fmt/format.h>

#include <filesystem>

#include "cli/commands.hpp"
#include "cli/listing.hpp"
#include "engine/text.hpp"
#include "files/description_json.hpp"
#include "files/file_kind.hpp"
#include "files/recording/descriptions.hpp"
#include "files/recording/recording_pass.hpp"

namespace framecast::cli {
namespace {

using files::Json;

/// Of one recorded stream.
struct Contents {
  files::Descriptions descriptions;
  std::uint64_t frames = 0;
  std::uint64_t bytes = 0;
  std::uint64_t lost = 0;
  std::uint64_t markers = 0;
  std::uint64_t first_index = 0;
  std::uint64_t last_index = 0;
  std::uint64_t start = UINT64_MAX;
  std::uint64_t end = 0;
  std::string failure;

  void add(const files::RecordingReader::Entry& entry) {
    using Reader = files::RecordingReader;
    descriptions.add(entry.stream->description);
    if (const auto* frame = std::get_if<Reader::Payload>(&entry.content)) {
      last_index = frame->options.index.value_or(0);
      if (frames++ == 0) first_index = last_index;
      bytes += frame->bytes.size();
      start = std::min(start, entry.log_time);
      end = std::max(end, entry.log_time);
    } else if (const auto* event = std::get_if<Event>(&entry.content)) {
      lost += event->missed.count;
      markers += event->kind == Event::Kind::marker ? 1 : 0;
    } else if (const auto* ending = std::get_if<Reader::Ending>(&entry.content)) {
      failure = ending->failure;
    }
  }

  [[nodiscard]] double seconds() const { return start < end ? static_cast<double>(end - start) / 1e9 : 0; }
  [[nodiscard]] double rate_hz() const {
    return start < end ? static_cast<double>(frames - 1) / seconds() : 0;
  }

  [[nodiscard]] Json json() const {
    Json all = Json::array();
    for (const Description& description : descriptions.all()) all.push_back(files::json_of(description));
    const auto if_any = [&](std::uint64_t number) { return frames > 0 ? Json(number) : Json(); };
    return {{"frames", frames},
            {"bytes", bytes},
            {"lost", lost},
            {"markers", markers},
            {"first_index", if_any(first_index)},
            {"last_index", if_any(last_index)},
            {"start_ns", if_any(start)},
            {"seconds", seconds()},
            {"rate_hz", rate_hz()},
            {"failure", failure},
            {"description", all.front()},
            {"descriptions", all}};
  }

  void print(const std::string& name) const {
    fmt::print("{}: {} frames, {:.2f} MB", name, frames, static_cast<double>(bytes) / 1e6);
    if (frames > 0)
      fmt::print(" in {:.3f} s ({:.1f} Hz), indices {} to {}", seconds(), rate_hz(), first_index, last_index);
    fmt::print("; {} lost, {} markers\n", lost, markers);
    for (const Description& description : descriptions.all()) {
      fmt::print("  {}\n", to_string(description));
      print_attributes(description, "    ");
    }
    if (!failure.empty()) fmt::print("  it failed: {}\n", engine::printable(failure));
  }
};

void tell_of_recording(const InfoArguments& arguments) {
  files::RecordingPass pass(arguments.file);
  if (!arguments.check) pass.skim_before(UINT64_MAX);
  std::map<std::string, Contents> streams;
  Contents all;
  while (const std::optional<files::RecordingReader::Entry> entry = pass.next())
    streams[entry->stream->name].add(*entry);
  Json list = Json::array();
  for (const auto& [name, contents] : streams) {
    all.frames += contents.frames;
    all.start = std::min(all.start, contents.start);
    all.end = std::max(all.end, contents.end);
    list.emplace_back(Json{{"name", name}}).update(contents.json());
  }
  if (arguments.json) {
    fmt::print("{}\n", files::to_text({{"kind", "recording"},
                                       {"frames", all.frames},
                                       {"seconds", all.seconds()},
                                       {"parts", pass.parts()},
                                       {"cut", pass.cut()},
                                       {"streams", list}}));
    return;
  }
  fmt::print("a recording of {} frames, {:.3f} s long", all.frames, all.seconds());
  if (all.frames > 0)
    fmt::print(", from {:%F %T} UTC", fmt::gmtime(static_cast<std::time_t>(all.start / std::nano::den)));
  if (pass.parts() > 1) fmt::print(", in {} parts", pass.parts());
  fmt::print("{}\n", pass.cut() ? "; it is truncated, and good up to its last whole frame" : "");
  for (const auto& [name, contents] : streams) contents.print(name);
}

void tell_of_frames(const InfoArguments& arguments) {
  const auto [source, description] = files::open_source(arguments.file, arguments.reading);
  std::uint64_t frames = source->length().value_or(0);
  if (arguments.check || !source->length()) {
    std::vector<std::byte> frame(description.frame_bytes);
    frames = 0;
    while (const std::optional<files::FrameSource::Sample> sample = source->read(frame))
      frames += sample->bytes ? 1 : 0;
  }
  if (arguments.json) {
    fmt::print("{}\n",
               files::to_text(
                   {{"kind", "frames"}, {"frames", frames}, {"description", files::json_of(description)}}));
    return;
  }
  fmt::print("{} frames of {}\n", frames, to_string(description));
  print_attributes(description, "  ");
}

// A pipe cannot be looked at twice, and only a recording may be a name for other files.
bool is_recording(const InfoArguments& arguments) {
  namespace fs = std::filesystem;
  const fs::path path = arguments.file;
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return fs::exists(path / "metadata.yaml", ignored);
  if (path == "-" || !fs::is_regular_file(path, ignored) || path.filename() == "metadata.yaml") return true;
  if (files::named_as(path, "mcap")) return true;
  if (arguments.reading.frame_bytes || !arguments.reading.dataset.empty()) return false;
  files::InputFile file(path);
  try {
    return files::identify(file) == files::FileKind::mcap;
  } catch (const Error& error) {
    throw files::InputFile::about(engine::quote(arguments.file), error);
  }
}

}  // namespace

int info(const InfoArguments& arguments) {
  (is_recording(arguments) ? tell_of_recording : tell_of_frames)(arguments);
  return 0;
}

}  // namespace framecast::cli
