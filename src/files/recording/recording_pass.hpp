#pragma once

#include "files/input_file.hpp"
#include "files/recording/recording_reader.hpp"

namespace framecast::files {

/// One reading of a recording from its start, through all its parts, each of which may be packed. Its errors
/// name the file.
class RecordingPass : Immovable {
 public:
  /// `path` is a file, the name that a split recording was given, a ROS 2 bag, or "-" for standard input.
  explicit RecordingPass(const std::string& path);

  /// Valid until the next call. Gives nothing at the end.
  std::optional<RecordingReader::Entry> next();

  /// Entries before this log time may be skimmed, which is much faster for large frames.
  void skim_before(std::uint64_t log_time);
  /// Reads and checks an entry that it has given before. `next` then no longer follows the recording.
  RecordingReader::Entry read_again(const RecordingReader::Place& place);

  [[nodiscard]] std::size_t parts() const { return parts_.size(); }
  [[nodiscard]] const std::string& name() const { return name_; }
  /// Whether another pass can be made, even during this one.
  [[nodiscard]] bool repeatable() const { return repeatable_; }
  /// After any unpacking.
  [[nodiscard]] std::uint64_t bytes_read() const { return earlier_bytes_ + file_.position(); }
  /// How much of it has been read, from 0 to 1, if that is known.
  [[nodiscard]] std::optional<double> share() const;
  /// Whether a part has stopped short of its end.
  [[nodiscard]] bool cut() const { return cut_; }

 private:
  void start_part();
  [[nodiscard]] Error about_part(const Error& error) const;
  std::optional<RecordingReader::Entry> next_in_part();

  std::vector<std::string> parts_;
  std::size_t part_ = 0;
  InputFile file_;
  std::string name_;
  bool repeatable_;
  std::unique_ptr<RecordingReader> reader_;
  bool started_ = false;  // This part.
  std::uint64_t earlier_bytes_ = 0;
  std::uint64_t skim_before_ = 0;
  bool cut_ = false;
};

}  // namespace framecast::files
