#include "files/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "engine/fail.hpp"
#include "engine/host.hpp"

namespace framecast::files {

OutputFile::OutputFile(const std::string& path, bool replace)
    : path_(path),
      file_(path == "-" ? dup(STDOUT_FILENO)
                        : open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)),
      created_(file_ && path != "-") {
  if (path == "-" && engine::was_closed(STDOUT_FILENO))
    engine::fail(ErrorCode::invalid_argument, "cannot write to standard output: it is closed");
  const bool exists = !file_ && errno == EEXIST;
  if (exists) file_ = engine::Fd(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  struct stat status = {};
  if (!file_ || fstat(fd(), &status) != 0) failed();
  regular_ = S_ISREG(status.st_mode);
  if (exists && !replace && (regular_ || S_ISBLK(status.st_mode))) refuse_existing(path);
}

void OutputFile::refuse_existing(const std::string& path) {
  engine::fail(ErrorCode::conflict, "{} exists; choose another name, or give --force to replace it",
               engine::quote(path));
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

void OutputFile::write(std::initializer_list<ConstBytes> parts) {
  for (ConstBytes rest : parts) {
    while (!rest.empty()) {
      const ssize_t count = ::write(fd(), rest.data(), rest.size());
      if (count < 0 && errno != EINTR) failed();
      const auto taken = static_cast<std::size_t>(std::max<ssize_t>(count, 0));
      rest = rest.subspan(taken);
      written_ += taken;
    }
  }
  write_behind(written_);
}

// Left alone, the kernel starts the disk only once gigabytes wait: a power cut loses them, and `sync` waits
// for them. A busy disk blocks the request, hence the thread, and a failure shows in `sync`.
void OutputFile::write_behind(std::uint64_t bytes) {
  constexpr std::uint64_t kStep = 16U << 20U;
  const std::uint64_t whole = bytes / kStep * kStep;
  if (!regular_ || whole <= behind_) return;
  if (writeback_.valid() && writeback_.wait_for(Duration()) != std::future_status::ready) return;
  behind_ = whole;
  writeback_ = std::async(std::launch::async, sync_file_range, fd(), 0, static_cast<off_t>(whole),
                          SYNC_FILE_RANGE_WRITE);
}

// Standard output may be a file that had something in it before.
void OutputFile::cut(std::uint64_t bytes) {
  if (!regular_ || bytes >= written_) return;
  const off_t end = lseek(fd(), -static_cast<off_t>(written_ - bytes), SEEK_CUR);
  if (end < 0 || ftruncate(fd(), end) != 0) failed();
  written_ = bytes;
}

void OutputFile::sync() const {
  if (regular_ && fdatasync(fd()) != 0) failed();
}

}  // namespace framecast::files
