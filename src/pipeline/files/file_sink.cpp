#include "pipeline/files/file_sink.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "control/rules.hpp"
#include "engine/fail.hpp"

namespace framecast::pipeline {

FileSink::FileSink(const std::string& path, bool replace)
    : output_(path, replace),
      npy_(has_npy_suffix(path)),
      file_(fdopen(fcntl(output_.fd(), F_DUPFD_CLOEXEC, 0), "w"), std::fclose) {
  if (!file_ || (npy_ && lseek(output_.fd(), 0, SEEK_CUR) < 0)) output_.failed();
}

void FileSink::begin(const Description& description) {
  output_.begin();
  description_ = description;
}

// Frames that are not simply their shape's elements are kept as rows of bytes.
void FileSink::choose_shape(std::size_t frame_bytes) {
  const bool plain = description_.format.empty() && description_.strides.empty();
  const std::size_t element = element_bytes(description_.dtype);
  if (plain && description_.shape.empty() && frame_bytes != element && frame_bytes % element == 0) {
    description_.shape = {frame_bytes / element};
  } else if (!plain || frame_bytes != control::extent_bytes(description_)) {
    description_ = {.shape = {frame_bytes}};
  }
  frame_bytes_ = frame_bytes;
  // An empty file's header may have had another shape, and another length.
  if (std::fflush(file_.get()) != 0) output_.failed();
  std::ignore = ftruncate(fileno(file_.get()), 0);
  put_header();
}

void FileSink::put(ConstBytes bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1) output_.failed();
}

void FileSink::put_header() {
  const std::string header = write_npy_header(frames_, description_.shape, description_.dtype);
  if (std::fseek(file_.get(), 0, SEEK_SET) != 0) output_.failed();
  put(std::as_bytes(std::span(header)));
  if (std::fseek(file_.get(), 0, SEEK_END) != 0) output_.failed();
}

void FileSink::write(ConstBytes frame) {
  if (npy_ && !frame_bytes_) choose_shape(frame.size());
  if (frame_bytes_ && frame.size() != *frame_bytes_) {
    engine::fail(
        ErrorCode::conflict,
        "cannot write {}: frame {} has {} B and the earlier ones {} B, but a .npy array needs one size; "
        "choose another suffix for raw bytes",
        engine::quote(output_.path()), frames_, frame.size(), *frame_bytes_);
  }
  put(frame);
  ++frames_;
}

void FileSink::flush() {
  if (npy_ && output_.begun()) put_header();
  if (std::fflush(file_.get()) != 0) output_.failed();
}

void FileSink::finish() {
  flush();
  output_.sync();
}

}  // namespace framecast::pipeline
