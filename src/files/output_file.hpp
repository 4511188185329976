#pragma once

#include <future>
#include <initializer_list>
#include <string>

#include "engine/basics.hpp"
#include "engine/fd.hpp"

namespace framecast::files {

/// A file or a pipe to write. An existing file is left as it is until `begin`, and a new one is removed again
/// if that never comes.
class OutputFile : Immovable {
 public:
  /// "-" is standard output. Throws if it cannot be written, or exists and may not be replaced.
  OutputFile(const std::string& path, bool replace);
  ~OutputFile();

  [[nodiscard]] int fd() const { return file_.get(); }
  [[nodiscard]] const std::string& path() const { return path_; }

  void begin();
  /// Writes the parts one after another.
  void write(std::initializer_list<ConstBytes> parts);
  /// How much `write` has given the kernel, even if it then threw.
  [[nodiscard]] std::uint64_t written() const { return written_; }
  /// Takes back all that was written after the first `bytes`, unless it is a pipe or a device.
  void cut(std::uint64_t bytes);
  /// Waits until the disk has it all, as some file systems report a failure only then.
  void sync() const;
  /// Asks the disk to start on the first `bytes`, for a library that writes by a descriptor of its own.
  void write_behind(std::uint64_t bytes);
  [[nodiscard]] bool regular() const { return regular_; }
  [[noreturn]] static void refuse_existing(const std::string& path);
  /// Throws with the name and `errno`.
  [[noreturn]] void failed() const;

 private:
  std::string path_;
  engine::Fd file_;
  std::uint64_t written_ = 0;
  bool regular_ = false;
  bool created_ = false;
  bool begun_ = false;
  std::uint64_t behind_ = 0;  // The disk has been asked to write so much.
  std::future<int> writeback_;
};

}  // namespace framecast::files
