#include "files/recording/recording_files.hpp"

#include "files/numbered_parts.hpp"

namespace framecast::files {

RecordingFiles::RecordingFiles(std::string path, bool replace, std::string library, const Options& options)
    : path_(std::move(path)), library_(std::move(library)), options_(options) {
  std::string first = path_;
  if (options.split()) {
    std::error_code ignored;
    const std::filesystem::file_status whole = std::filesystem::status(path_, ignored);
    engine::refuse_if(path_ == "-" || (exists(whole) && !is_regular_file(whole)),
                      "only a file can be split; name one");
    first = part_name(path_, 0);
    if (exists(whole)) replaced_.push_back(path_);
    std::size_t expected = 0;
    for (const auto& [number, part] : existing_parts(path_)) {
      if (number != expected++) {
        engine::fail(ErrorCode::conflict,
                     "{} would be taken for a part of this recording; move it, or choose another name",
                     engine::quote(part));
      }
      if (number > 0) replaced_.push_back(part);
    }
    if (!replace && !replaced_.empty()) OutputFile::refuse_existing(replaced_.front());
  }
  part_ = std::make_unique<Part>(first, replace, library_, options.compression);
}

bool RecordingFiles::is_full(std::uint64_t log_time) const {
  const std::optional<std::uint64_t> first = part_->first_frame_time;
  return first && (part_->file.written() >= options_.part_bytes.value_or(UINT64_MAX) ||
                   Duration(log_time - *first) >= options_.part_duration.value_or(Duration::max()));
}

void RecordingFiles::write(const Recorded& recorded) {
  for (const std::string& old : std::exchange(replaced_, {}))
    engine::check(unlink(old.c_str()), "remove " + engine::quote(old));
  if (std::holds_alternative<Recorded::Payload>(recorded.content)) {
    if (is_full(recorded.log_time)) {
      finish();
      part_ = std::make_unique<Part>(part_name(path_, ++number_), false, library_, options_.compression);
      preamble_.repeat(recorded.log_time, [&](const Recorded& event) { part_->writer.write(event); });
    }
    if (!part_->first_frame_time) part_->first_frame_time = recorded.log_time;
  }
  preamble_.note(recorded);
  part_->writer.write(recorded);
}

}  // namespace framecast::files
