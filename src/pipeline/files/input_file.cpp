#include "pipeline/files/input_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "engine/fail.hpp"

namespace framecast::pipeline {

InputFile::InputFile(const std::string& path)
    : name_(path == "-" ? "standard input" : engine::quote(path)),
      file_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status = {};
  if (!file_ || fstat(file_.get(), &status) != 0)
    throw about({ErrorCode::invalid_argument, engine::error_text()});
  if (S_ISDIR(status.st_mode)) throw about({ErrorCode::invalid_argument, "it is a folder"});
  if (S_ISREG(status.st_mode) && lseek(file_.get(), 0, SEEK_CUR) == 0) size_ = status.st_size;
}

Error InputFile::about(const Error& error) const {
  return {error.code(), fmt::format("cannot read {}: {}", name_, error.what())};
}

std::string_view InputFile::peek(std::size_t bytes) {
  std::string start(bytes, '\0');
  start.resize(fill(std::as_writable_bytes(std::span(start))));
  peeked_.insert(0, start);
  return std::string_view(peeked_).substr(0, bytes);
}

std::size_t InputFile::read_some(Bytes bytes) {
  if (!peeked_.empty()) {
    const std::size_t count = peeked_.copy(reinterpret_cast<char*>(bytes.data()), bytes.size());
    peeked_.erase(0, count);
    return count;
  }
  const ssize_t count = read(file_.get(), bytes.data(), bytes.size());
  if (count < 0) throw Error(ErrorCode::system, engine::error_text());
  return static_cast<std::size_t>(count);
}

std::size_t InputFile::fill(Bytes bytes) {
  std::size_t filled = 0;
  while (filled < bytes.size()) {
    const std::size_t count = read_some(bytes.subspan(filled));
    if (count == 0) break;
    filled += count;
  }
  return filled;
}

void InputFile::read_at(std::size_t offset, Bytes bytes) const {
  const ssize_t count = pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
  if (std::cmp_equal(count, bytes.size())) return;
  throw Error(ErrorCode::system,
              count < 0 ? engine::error_text() : "it was truncated while it was being read");
}

void InputFile::seek(std::size_t offset) {
  peeked_.clear();
  engine::check(lseek(file_.get(), static_cast<off_t>(offset), SEEK_SET), "go back in it");
}

}  // namespace framecast::pipeline
