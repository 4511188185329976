#pragma once

#include "files/fortran_reader.hpp"
#include "files/frame_source.hpp"

namespace framecast::files {

/// The frames in a file or a pipe: a .npy array along its first axis, or raw records of one size. Frames come
/// out little-endian, last axis fastest. A regular file is checked whole before its first frame is read.
class ArraySource final : public FrameSource {
 public:
  /// With `frame_bytes` it is raw records, unless it is `npy`. Its errors do not name the file.
  explicit ArraySource(InputFile file, std::optional<std::size_t> frame_bytes = {}, bool npy = false);

  [[nodiscard]] const Description& description() const override { return description_; }
  std::optional<Sample> read(Bytes frame) override;
  [[nodiscard]] std::optional<std::uint64_t> length() const override {
    return file_.seekable() ? frames_ : std::nullopt;
  }
  void rewind() override;

 private:
  void open_npy(std::optional<std::size_t> frame_bytes);
  void open_raw(std::size_t frame_bytes);
  bool read_next(Bytes frame);

  InputFile file_;
  Description description_;
  NpyHeader npy_;
  std::optional<FortranReader> fortran_;
  std::optional<std::size_t> frames_;  // Absent for raw records from a pipe.
  std::size_t next_ = 0;
};

}  // namespace framecast::files
