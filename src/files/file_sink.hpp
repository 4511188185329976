#pragma once

#include <optional>
#include <vector>

#include "files/npy.hpp"
#include "files/output_file.hpp"

namespace framecast::files {

/// Writes frames as a .npy array if the name ends in .npy, and otherwise as raw bytes. With `replace`, an
/// existing file is replaced at `begin`. When a write fails, the file is left with its whole frames.
class FileSink : Immovable {
 public:
  /// "-" is standard output. Throws if the file cannot be written, or exists and is not to be replaced.
  FileSink(const std::string& path, bool replace);

  /// The description is for a file that gets no frame.
  void begin(const Description& description);
  /// A small frame may wait in a buffer until `flush`.
  void write(const Description& description, ConstBytes frame);
  /// Hands the kernel a complete file of the frames so far.
  void flush() { write_out({}); }
  /// As `flush`, and waits for the disk, which may only then report a failure.
  void finish();
  /// How many whole frames the kernel has.
  [[nodiscard]] std::uint64_t frames() const { return frames_; }

 private:
  void check_array(const Description& description, std::size_t frame_bytes);
  void start_array(const Description& description, std::size_t frame_bytes);
  void write_out(ConstBytes tail);
  void count_frames(std::uint64_t start);
  [[nodiscard]] std::string header() const;

  OutputFile output_;
  bool npy_;
  Description described_;                   // The first frame's publisher's.
  Description stored_;                      // Each frame, as the array has it.
  std::optional<std::size_t> frame_bytes_;  // Of every frame in a .npy file, once its header is written.
  std::vector<std::byte> buffer_;
  std::vector<std::size_t> ends_;  // Of the frames that are not yet written, from the buffer's start.
  std::uint64_t frames_ = 0;
};

}  // namespace framecast::files
