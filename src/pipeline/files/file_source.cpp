#include "pipeline/files/file_source.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "control/rules.hpp"
#include "engine/fail.hpp"

namespace framecast::pipeline {

using engine::fail;

FileSource::FileSource(const std::string& path, std::optional<std::size_t> frame_bytes)
    : name_(path == "-" ? "standard input" : engine::quote(path)),
      file_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  try {
    struct stat status = {};
    if (!file_ || fstat(file_.get(), &status) != 0)
      throw Error(ErrorCode::invalid_argument, engine::error_text());
    if (S_ISDIR(status.st_mode)) fail(ErrorCode::invalid_argument, "it is a folder");
    if (S_ISREG(status.st_mode) && lseek(file_.get(), 0, SEEK_CUR) == 0) file_bytes_ = status.st_size;
    if (frame_bytes && !has_npy_suffix(path)) {
      open_raw(*frame_bytes);
    } else {
      open_npy(frame_bytes);
    }
  } catch (const Error& error) {
    throw about_file(error);
  }
}

Error FileSource::about_file(const Error& error) const {
  return {error.code(), fmt::format("cannot read {}: {}", name_, error.what())};
}

void FileSource::open_raw(std::size_t frame_bytes) {
  description_ = {.shape = {frame_bytes}, .frame_bytes = frame_bytes};
  control::check_description(description_);
  if (frame_bytes == 0) fail(ErrorCode::invalid_argument, "raw records need at least 1 byte each");
  if (!file_bytes_) return;
  frames_ = *file_bytes_ / frame_bytes;
  if (*file_bytes_ % frame_bytes != 0) {
    fail(ErrorCode::invalid_argument,
         "its {} B are not a whole number of {} B frames ({} B are left over); it is truncated, or "
         "--frame-bytes "
         "is wrong",
         *file_bytes_, frame_bytes, *file_bytes_ % frame_bytes);
  }
}

void FileSource::open_npy(std::optional<std::size_t> frame_bytes) {
  npy_ = read_npy_header([this](Bytes bytes) { return fill(bytes); });
  if (npy_.shape.empty())
    fail(ErrorCode::invalid_argument, "it holds one number, with no axis to take frames from");
  frames_ = npy_.shape.front();
  description_ = {.shape = {npy_.shape.begin() + 1, npy_.shape.end()}, .dtype = npy_.dtype};
  description_.frame_bytes = control::extent_bytes(description_);
  control::check_description(description_);
  if (frame_bytes && *frame_bytes != description_.frame_bytes) {
    fail(ErrorCode::invalid_argument, "its frames are {} B, not {}; leave --frame-bytes out for a .npy file",
         description_.frame_bytes, *frame_bytes);
  }
  if (!file_bytes_) {
    if (npy_.fortran_order)
      fail(ErrorCode::invalid_argument, "a Fortran-ordered array needs a file, not a pipe");
    return;
  }
  const std::size_t needed = control::extent_bytes({.shape = npy_.shape, .dtype = npy_.dtype});
  const std::size_t present = *file_bytes_ - npy_.data_offset;
  if (present != needed) {
    fail(ErrorCode::invalid_argument, "it {}: its header promises {} B of data, and {} B follow",
         present < needed ? "is truncated" : "holds more than one array's worth", needed, present);
  }
  if (!npy_.fortran_order) return;
  void* data = mmap(nullptr, *file_bytes_, PROT_READ, MAP_SHARED, file_.get(), 0);
  engine::check(data == MAP_FAILED ? -1 : 0, "map it");
  mapping_ = {{static_cast<std::byte*>(data), *file_bytes_},
              [bytes = *file_bytes_](std::byte* start) { munmap(start, bytes); }};
}

std::size_t FileSource::fill(Bytes bytes) {
  std::size_t filled = 0;
  while (filled < bytes.size()) {
    const ssize_t count = ::read(file_.get(), &bytes[filled], bytes.size() - filled);
    if (count < 0) throw Error(ErrorCode::system, engine::error_text());
    if (count == 0) break;
    filled += static_cast<std::size_t>(count);
  }
  return filled;
}

bool FileSource::read(Bytes frame) {
  try {
    if (!read_next(frame)) return false;
  } catch (const Error& error) {
    throw about_file(error);
  }
  for (std::size_t at = 0; npy_.swap_bytes > 1 && at < frame.size(); at += npy_.swap_bytes) {
    std::ranges::reverse(frame.subspan(at, npy_.swap_bytes));
  }
  ++next_;
  return true;
}

bool FileSource::read_next(Bytes frame) {
  if (next_ == frames_) {
    std::byte extra{};
    if (!file_bytes_ && fill({&extra, 1}) != 0)
      fail(ErrorCode::invalid_argument, "it holds more than one array's worth");
    return false;
  }
  if (npy_.fortran_order) {
    gather(frame);
    return true;
  }
  const std::size_t filled = fill(frame);
  if (filled == 0 && !frames_) return false;
  if (filled < frame.size()) {
    fail(ErrorCode::invalid_argument, "it is truncated: after {} whole frames, it ends {} B into one of {} B",
         next_, filled, frame.size());
  }
  return true;
}

// In Fortran order the first axis is the fastest, so each of a frame's elements is found on its own.
void FileSource::gather(Bytes frame) const {
  const std::size_t element = element_bytes(npy_.dtype);
  for (std::size_t item = 0; item < frame.size() / element; ++item) {
    std::size_t place = 0;
    std::size_t rest = item;
    for (std::size_t axis = npy_.shape.size() - 1; axis > 0; --axis) {
      place = place * npy_.shape[axis] + rest % npy_.shape[axis];
      rest /= npy_.shape[axis];
    }
    place = place * npy_.shape.front() + next_;
    std::copy_n(mapping_.data() + npy_.data_offset + place * element, element, &frame[item * element]);
  }
}

void FileSource::rewind() {
  engine::check(lseek(file_.get(), static_cast<off_t>(npy_.data_offset), SEEK_SET), "rewind " + name_);
  next_ = 0;
}

}  // namespace framecast::pipeline
