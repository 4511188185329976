#include "files/input_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "files/temporary.hpp"

namespace framecast::files {
namespace {

constexpr std::size_t kReadAheadBytes = 64U << 10U;
constexpr std::size_t kLeastDirectBytes = 4096;

}  // namespace

InputFile::InputFile(const std::string& path)
    : name_(path == "-" ? "standard input" : engine::quote(path)),
      file_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (path == "-" && engine::was_closed(STDIN_FILENO))
    throw about({ErrorCode::invalid_argument, "it is closed"});
  struct stat status = {};
  if (!file_ || fstat(file_.get(), &status) != 0)
    throw about({ErrorCode::invalid_argument, engine::error_text()});
  if (S_ISDIR(status.st_mode)) throw about({ErrorCode::invalid_argument, "it is a folder"});
  seekable_ = S_ISREG(status.st_mode) && lseek(file_.get(), 0, SEEK_CUR) == 0;
  if (seekable_) size_ = status.st_size;
}

Error InputFile::about(const std::string& name, const Error& error) {
  return {error.code(), fmt::format("cannot read {}: {}", name, error.what())};
}

std::size_t InputFile::read_unbuffered(Bytes bytes) {
  if (decoder_) return decoder_->read_some(bytes);
  const ssize_t count = read(file_.get(), bytes.data(), bytes.size());
  if (count < 0) throw Error(ErrorCode::system, engine::error_text());
  return static_cast<std::size_t>(count);
}

std::string_view InputFile::peek(std::size_t bytes) {
  while (buffer_.size() - taken_ < bytes) {
    std::array<std::byte, kReadAheadBytes> more;
    const std::size_t count = read_unbuffered(more);
    if (count == 0) break;
    buffer_.erase(buffer_.begin(), buffer_.begin() + static_cast<std::ptrdiff_t>(std::exchange(taken_, 0)));
    buffer_.insert(buffer_.end(), more.begin(), more.begin() + count);
  }
  return {reinterpret_cast<const char*>(buffer_.data()) + taken_, std::min(bytes, buffer_.size() - taken_)};
}

std::size_t InputFile::read_some(Bytes bytes) {
  if (bytes.size() < kLeastDirectBytes && peek(1).empty()) return 0;
  std::size_t count = std::min(bytes.size(), buffer_.size() - taken_);
  copy_bytes(ConstBytes(buffer_).subspan(taken_, count), bytes.data());
  taken_ += count;
  if (count == 0) count = read_unbuffered(bytes);
  position_ += count;
  return count;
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

std::size_t InputFile::skip(std::size_t bytes) {
  std::size_t skipped = 0;
  while (skipped < bytes && !peek(1).empty()) {
    const std::size_t count = std::min(bytes - skipped, buffer_.size() - taken_);
    taken_ += count;
    position_ += count;
    skipped += count;
  }
  return skipped;
}

std::optional<std::size_t> InputFile::measure() {
  if (seekable_ && !size_) {
    const std::size_t here = position_;
    size_ = here + skip(SIZE_MAX);
    seek(here);
  }
  return size_;
}

void InputFile::seek(std::size_t offset) {
  if (offset >= position_ && offset - position_ < buffer_.size() - taken_) {
    skip(offset - position_);
    return;
  }
  buffer_.clear();
  taken_ = position_ = 0;
  if (decoder_) {
    decoder_->restart();
    skip(offset);
  } else {
    engine::check(lseek(file_.get(), static_cast<off_t>(offset), SEEK_SET), "go back in it");
    position_ = offset;
  }
}

void InputFile::allow_random_access() {
  if (!decoder_) return;
  constexpr const char* kAction = "unpack it into $TMPDIR";
  engine::Fd copy = open_temporary(kAction);
  const std::size_t here = position_;
  for (seek(0); !peek(1).empty();) {
    const ssize_t written = write(copy.get(), &buffer_[taken_], buffer_.size() - taken_);
    skip(static_cast<std::size_t>(engine::check(written, kAction)));
  }
  file_ = std::move(copy);
  decoder_.reset();
  seek(here);
}

void InputFile::read_at(std::size_t offset, Bytes bytes) const {
  const ssize_t count = pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
  if (std::cmp_equal(count, bytes.size())) return;
  throw Error(ErrorCode::system,
              count < 0 ? engine::error_text() : "it was truncated while it was being read");
}

}  // namespace framecast::files
