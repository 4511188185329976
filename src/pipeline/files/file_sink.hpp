#pragma once

#include <cstdio>
#include <memory>
#include <optional>

#include "pipeline/files/npy.hpp"

namespace framecast::pipeline {

/// Writes frames as a .npy array if the name ends in .npy, and otherwise as raw bytes. An existing file is
/// left as it is until `begin`, and a new one is removed again if that never comes.
class FileSink : Immovable {
 public:
  /// "-" is standard output. Throws if the file cannot be written.
  explicit FileSink(const std::string& path);
  ~FileSink();

  void begin(const Description& description);
  void write(ConstBytes frame);
  /// Leaves a complete file of the frames so far.
  void flush();

 private:
  void choose_shape(std::size_t frame_bytes);
  void put(ConstBytes bytes);
  void put_header();
  [[noreturn]] void failed() const;

  std::string path_;
  bool npy_;
  bool remove_unbegun_ = false;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  Description description_;
  std::optional<std::size_t> frame_bytes_;  // Of every frame in a .npy file, once its header is written.
  std::size_t frames_ = 0;
  bool begun_ = false;
};

}  // namespace framecast::pipeline
