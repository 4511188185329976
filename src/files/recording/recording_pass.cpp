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
  cut_ = cut_ || reader_->mcap().cut();
  if (file_.packed()) file_.skip(SIZE_MAX);  // Its checksum comes last.
  return std::nullopt;
} catch (const Error& error) {
  throw about_part(error);
}

Error RecordingPass::about_part(const Error& error) const {
  return InputFile::about(parts_[part_] == "-" ? name_ : engine::quote(parts_[part_]), error);
}

void RecordingPass::skim_before(std::uint64_t log_time) {
  skim_before_ = log_time;
  if (reader_) reader_->mcap().skim_before(log_time);
}

RecordingReader::Entry RecordingPass::read_again(const RecordingReader::Place& place) {
  const bool elsewhere = place.part != part_;
  if (elsewhere) file_ = InputFile(parts_.at(place.part));
  part_ = place.part;
  try {
    if (elsewhere) identify(file_);
    file_.allow_random_access();
    reader_->go_to(place);
    const std::optional<RecordingReader::Entry> entry = reader_->next();
    if (!entry) mcap::damaged("it has changed since it was opened");
    return *entry;
  } catch (const Error& error) {
    throw about_part(error);
  }
}

void RecordingPass::start_part() {
  const FileKind kind = identify(file_);
  engine::refuse_if(kind == FileKind::hdf5 || kind == FileKind::tiff,
                    "it is an HDF5 or TIFF file, and not a recording; use framecast pub");
  mcap::Reader part([this](Bytes bytes) { return file_.fill(bytes); });
  // A packed file has no size yet, so it is never skimmed.
  part.allow_seeking([this](std::uint64_t offset) { file_.seek(offset); }, file_.size().value_or(0));
  part.skim_before(skim_before_);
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
