#pragma once

#include <optional>

#include "engine/device.hpp"
#include "framecast/core/error.hpp"
#include "pipeline/files/npy.hpp"

namespace framecast::pipeline {

/// The frames in a file or a pipe: a .npy array along its first axis, or raw records of one size. Frames come
/// out little-endian, last axis fastest. A regular file is checked whole before its first frame is read.
class FileSource {
 public:
  /// "-" is standard input. With `frame_bytes`, anything not named *.npy is raw records.
  FileSource(const std::string& path, std::optional<std::size_t> frame_bytes);

  [[nodiscard]] const Description& description() const { return description_; }
  [[nodiscard]] bool can_rewind() const { return file_bytes_.has_value(); }

  /// Fills `frame`, which has the description's size. Returns false at the end. A signal makes it throw.
  bool read(Bytes frame);
  void rewind();

 private:
  void open_npy(std::optional<std::size_t> frame_bytes);
  void open_raw(std::size_t frame_bytes);
  std::size_t fill(Bytes bytes);
  bool read_next(Bytes frame);
  void gather(Bytes frame) const;
  [[nodiscard]] Error about_file(const Error& error) const;

  std::string name_;
  engine::Fd file_;
  std::optional<std::size_t> file_bytes_;  // Absent for a pipe.
  Description description_;
  NpyHeader npy_;
  engine::Buffer mapping_;             // Of a Fortran-ordered file, where each frame is spread throughout.
  std::optional<std::size_t> frames_;  // Absent for raw records from a pipe.
  std::size_t next_ = 0;
};

}  // namespace framecast::pipeline
