#pragma once

#include <initializer_list>
#include <string>

#include "engine/basics.hpp"
#include "engine/fd.hpp"

namespace framecast::pipeline {

/// A file or a pipe to write. An existing file is left as it is until `begin`, and a new one is removed again
/// if that never comes.
class OutputFile : Immovable {
 public:
  /// "-" is standard output. Throws if it cannot be written, or exists and may not be replaced.
  OutputFile(const std::string& path, bool replace);
  ~OutputFile();

  [[nodiscard]] int fd() const { return file_.get(); }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool begun() const { return begun_; }

  void begin();
  /// Writes the parts one after another.
  void write(std::initializer_list<ConstBytes> parts) const;
  /// Waits until the disk has it all, as some file systems report a failure only then.
  void sync() const;
  /// Throws with the name and `errno`.
  [[noreturn]] void failed() const;

 private:
  std::string path_;
  engine::Fd file_;
  bool regular_ = false;
  bool created_ = false;
  bool begun_ = false;
};

}  // namespace framecast::pipeline
