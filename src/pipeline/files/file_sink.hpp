#pragma once

#include <cstdio>
#include <memory>
#include <optional>

#include "pipeline/files/npy.hpp"
#include "pipeline/files/output_file.hpp"

namespace framecast::pipeline {

/// Writes frames as a .npy array if the name ends in .npy, and otherwise as raw bytes. With `replace`, an
/// existing file is replaced at `begin`.
class FileSink : Immovable {
 public:
  /// "-" is standard output. Throws if the file cannot be written, or exists and is not to be replaced.
  FileSink(const std::string& path, bool replace);

  void begin(const Description& description);
  void write(ConstBytes frame);
  /// Leaves a complete file of the frames so far.
  void flush();
  /// As `flush`, and waits for the disk, which may only then report a failure.
  void finish();

 private:
  void choose_shape(std::size_t frame_bytes);
  void put(ConstBytes bytes);
  void put_header();

  OutputFile output_;
  bool npy_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  Description description_;
  std::optional<std::size_t> frame_bytes_;  // Of every frame in a .npy file, once its header is written.
  std::size_t frames_ = 0;
};

}  // namespace framecast::pipeline
