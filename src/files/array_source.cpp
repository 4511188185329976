#include "files/array_source.hpp"

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/text.hpp"
#include "files/byte_order.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::files {

using engine::fail;

ArraySource::ArraySource(InputFile file, std::optional<std::size_t> frame_bytes, bool npy)
    : file_(std::move(file)) {
  if (frame_bytes && !npy) {
    open_raw(*frame_bytes);
  } else {
    open_npy(frame_bytes);
  }
}

void ArraySource::open_raw(std::size_t frame_bytes) {
  description_ = {.shape = {frame_bytes}, .frame_bytes = frame_bytes};
  control::check_description(description_);
  if (frame_bytes == 0) fail(ErrorCode::invalid_argument, "raw records need at least 1 byte each");
  const std::optional<std::size_t> size = file_.measure();
  if (!size) return;
  frames_ = *size / frame_bytes;
  if (*size % frame_bytes != 0) {
    fail(ErrorCode::invalid_argument,
         "its {} B are not a whole number of {} B frames ({} B are left over); correct --frame-bytes or, if "
         "it is truncated, pipe it through head -c {}",
         *size, frame_bytes, *size % frame_bytes, *size - *size % frame_bytes);
  }
}

void ArraySource::open_npy(std::optional<std::size_t> frame_bytes) {
  npy_ = read_npy_header([this](Bytes bytes) { return file_.fill(bytes); });
  if (npy_.shape.empty())
    fail(ErrorCode::invalid_argument, "it holds one number, with no axis to take frames from");
  frames_ = npy_.shape.front();
  description_ = {.shape = {npy_.shape.begin() + 1, npy_.shape.end()}, .dtype = npy_.dtype};
  if (!npy_.fields.empty()) {
    description_.shape.push_back(npy_.item_bytes);
    if (kFieldsAttribute.size() + npy_.fields.size() <= limits::kAttributeBytes) {
      description_.attributes.emplace(kFieldsAttribute, npy_.fields);
    } else {
      engine::log_warning(fmt::format("the fields of {} are too many for the attribute {}, which is left out",
                                      file_.name(), kFieldsAttribute));
    }
  }
  description_.frame_bytes = control::extent_bytes(description_);
  control::check_description(description_);
  if (frame_bytes && *frame_bytes != description_.frame_bytes) {
    fail(ErrorCode::invalid_argument, "its frames are {} B, not {}; leave --frame-bytes out for a .npy file",
         description_.frame_bytes, *frame_bytes);
  }
  const std::optional<std::size_t> size = file_.measure();
  if (!size) {
    if (npy_.fortran_order)
      fail(ErrorCode::invalid_argument, "a Fortran-ordered array needs a file, not a pipe");
    return;
  }
  const std::size_t needed = control::extent_bytes({.shape = {npy_.shape.front(), description_.frame_bytes}});
  const std::size_t present = *size - npy_.data_offset;
  if (present < needed) {
    fail(ErrorCode::invalid_argument,
         "it is truncated: its header promises {} B of data, and {} B follow; copy or save it again{}",
         needed, present, npy_.fortran_order ? "" : ", or pipe it in to send the whole frames");
  }
  if (present > needed) {
    fail(ErrorCode::invalid_argument,
         "it holds more than one array's worth: its header promises {} B of data, and {} B follow; save one "
         "array to a file",
         needed, present);
  }
  if (!npy_.fortran_order || needed == 0) return;
  file_.allow_random_access();
  fortran_.emplace(npy_);
}

std::optional<FrameSource::Sample> ArraySource::read(Bytes frame) {
  try {
    if (!read_next(frame)) return std::nullopt;
  } catch (const Error& error) {
    throw file_.about(error);
  }
  swap_byte_order(frame, npy_.swap_bytes);
  ++next_;
  return Sample{frame.size()};
}

bool ArraySource::read_next(Bytes frame) {
  if (next_ == frames_) {
    if (!file_.seekable() && !file_.peek(1).empty())
      fail(ErrorCode::invalid_argument, "it holds more than one array's worth; save one array to a file");
    return false;
  }
  if (fortran_) {
    fortran_->read(file_, next_, frame);
    return true;
  }
  const std::size_t filled = file_.fill(frame);
  if (filled == 0 && !frames_) return false;
  if (filled < frame.size()) {
    fail(ErrorCode::invalid_argument,
         "it is truncated: after {} whole frames, it ends {} B into one of {} B{}", next_, filled,
         frame.size(), frames_ ? "" : "; check --frame-bytes");
  }
  return true;
}

void ArraySource::rewind() {
  file_.seek(npy_.data_offset);
  next_ = 0;
}

}  // namespace framecast::files
