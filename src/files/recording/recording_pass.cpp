#include "files/recording/recording_pass.hpp"

#include "files/file_kind.hpp"
#include "files/recording/ros_bag.hpp"

namespace framecast::files {

RecordingPass::RecordingPass(const std::string& path)
    : parts_(parts_of_recording(path)),
      file_(parts_.front()),
      name_(path == "-" ? file_.name() : engine::quote(path)),
      repeatable_(path != "-" && file_.seekable()) {}

std::optional<RecordingReader::Entry> RecordingPass::next() {
  for (;;) {
    if (std::optional<RecordingReader::Entry> entry = next_in_part(); entry || part_ + 1 == parts_.size())
      return entry;
    earlier_bytes_ = bytes_read();
    file_ = InputFile(parts_[++part_]);
    started_ = false;
  }
}

std::optional<RecordingReader::Entry> RecordingPass::next_in_part() try {
  if (!std::exchange(started_, true)) start_part();
  if (std::optional<RecordingReader::Entry> entry = reader_->next()) return entry;
  cut_ = cut_ || reader_->cut();
  if (file_.packed()) file_.skip(SIZE_MAX);  // Its checksum comes last.
  return std::nullopt;
} catch (const Error& error) {
  throw InputFile::about(parts_[part_] == "-" ? name_ : engine::quote(parts_[part_]), error);
}

void RecordingPass::start_part() {
  identify(file_);
  mcap::Reader part([this](Bytes bytes) { return file_.fill(bytes); });
  if (reader_) {
    reader_->continue_with(std::move(part));
  } else {
    reader_ = std::make_unique<RecordingReader>(std::move(part));
  }
}

std::optional<double> RecordingPass::share() const {
  const std::size_t size = file_.size().value_or(0);
  if (size == 0) return std::nullopt;
  return (static_cast<double>(part_) + static_cast<double>(file_.position()) / static_cast<double>(size)) /
         static_cast<double>(parts_.size());
}

}  // namespace framecast::files
