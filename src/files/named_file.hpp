#pragma once

#include "files/input_file.hpp"
#include "files/temporary.hpp"

namespace framecast::files {

/// A path to a file's content, for a library that opens it by name. What is packed or comes by a pipe is
/// copied to $TMPDIR, for as long as this lives.
class NamedFile : Immovable {
 public:
  NamedFile(InputFile& file, std::string path) : path_(std::move(path)) {
    if (path_ != "-" && file.seekable() && !file.packed()) return;
    constexpr const char* kAction = "copy it into $TMPDIR";
    const engine::Fd copy = open_temporary(kAction, &copy_.path);
    for (std::string_view piece; !(piece = file.peek(1U << 20U)).empty();)
      file.skip(
          static_cast<std::size_t>(engine::check(write(copy.get(), piece.data(), piece.size()), kAction)));
    path_ = copy_.path;
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  struct Copy {
    std::string path;
    ~Copy() { unlink(path.c_str()); }
  };

  std::string path_;
  Copy copy_;
};

}  // namespace framecast::files
