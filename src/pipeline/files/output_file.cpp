#include "pipeline/files/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "engine/fail.hpp"

namespace framecast::pipeline {

OutputFile::OutputFile(const std::string& path, bool replace)
    : path_(path),
      file_(path == "-" ? dup(STDOUT_FILENO)
                        : open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)),
      created_(file_ && path != "-") {
  const bool exists = !file_ && errno == EEXIST;
  if (exists) file_ = engine::Fd(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  struct stat status = {};
  if (!file_ || fstat(fd(), &status) != 0) failed();
  regular_ = S_ISREG(status.st_mode);
  if (exists && !replace && (regular_ || S_ISBLK(status.st_mode))) {
    engine::fail(ErrorCode::conflict, "{} exists; choose another name, or give --force to replace it",
                 engine::quote(path));
  }
}

OutputFile::~OutputFile() {
  if (created_ && !begun_) unlink(path_.c_str());
}

void OutputFile::failed() const {
  engine::fail(ErrorCode::system, "cannot write {}: {}", engine::quote(path_), engine::error_text());
}

void OutputFile::begin() {
  if (regular_ && !created_ && path_ != "-" && ftruncate(fd(), 0) != 0) failed();
  begun_ = true;
}

void OutputFile::write(std::initializer_list<ConstBytes> parts) const {
  for (ConstBytes rest : parts) {
    while (!rest.empty()) {
      const ssize_t count = ::write(fd(), rest.data(), rest.size());
      if (count < 0 && errno != EINTR) failed();
      if (count > 0) rest = rest.subspan(static_cast<std::size_t>(count));
    }
  }
}

void OutputFile::sync() const {
  if (regular_ && fdatasync(fd()) != 0) failed();
}

}  // namespace framecast::pipeline
