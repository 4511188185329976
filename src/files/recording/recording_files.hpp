#pragma once

#include "files/recording/recording_writer.hpp"

namespace framecast::files {

/// The file of a recording, or its numbered parts, each of which can be read alone. After it has thrown, it
/// must not be used.
class RecordingFiles : Immovable {
 public:
  struct Options {
    mcap::Compression compression = mcap::Compression::none;
    /// A part ends with the chunk or the frame that reaches either.
    std::optional<std::uint64_t> part_bytes{};
    std::optional<Duration> part_duration{};

    [[nodiscard]] bool split() const { return part_bytes || part_duration; }
  };

  /// As for `OutputFile`. To replace a split recording is to remove its parts.
  RecordingFiles(std::string path, bool replace, std::string library, const Options& options);

  void write(const Recorded& recorded);
  void flush() { part_->writer.flush(); }
  [[nodiscard]] bool flushed() const { return part_->writer.flushed(); }
  void finish() { part_->writer.finish(); }

 private:
  struct Part {
    Part(const std::string& path, bool replace, const std::string& library, mcap::Compression compression)
        : file(path, replace), writer(file, library, compression) {}

    OutputFile file;
    RecordingWriter writer;
    std::optional<std::uint64_t> first_frame_time;
  };

  [[nodiscard]] bool is_full(std::uint64_t log_time) const;

  std::string path_;
  std::string library_;
  Options options_;
  std::vector<std::string> replaced_;  // Until the first write.
  std::size_t number_ = 0;
  std::unique_ptr<Part> part_;
  Preamble preamble_;
};

}  // namespace framecast::files
