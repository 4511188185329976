#include "files/frame_stack.hpp"

#include <tuple>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "images/raster.hpp"

namespace framecast::files {
namespace {

auto elements_of(const Description& description) {
  return std::tie(description.shape, description.dtype, description.strides, description.format);
}

bool has_elements(const Description& description) {
  return description.format.empty() || description.format == "points" || images::raster_of(description);
}

// A strided frame may end with its last row's padding.
bool is_covered(const Description& description, std::size_t frame_bytes) {
  const std::size_t extent = control::extent_bytes(description);
  return has_elements(description) &&
         (frame_bytes == extent || (frame_bytes > extent && !description.strides.empty() &&
                                    frame_bytes - extent < std::ranges::max(description.strides)));
}

}  // namespace

Description FrameStack::stored_as(const Description& description, std::size_t frame_bytes) {
  Description stored{.shape = description.shape,
                     .dtype = description.dtype,
                     .format = description.format,
                     .attributes = description.attributes};
  const std::size_t element = element_bytes(description.dtype);
  if (description.format.empty() && description.shape.empty() && frame_bytes != element &&
      frame_bytes % element == 0) {
    stored.shape = {frame_bytes / element};
  } else if (!is_covered(description, frame_bytes)) {
    stored = {.shape = {frame_bytes}};
  }
  stored.frame_bytes = control::extent_bytes(stored);
  return stored;
}

void FrameStack::admit(const Description& description) {
  if (!first_) first_ = stored_ = description;
  if (elements_of(description) != elements_of(*first_)) {
    engine::fail(
        ErrorCode::conflict,
        "cannot write {}: frame {} is {} and the earlier ones {}, but {} has one shape and type; use .mcap",
        engine::quote(path_), frames_, to_string(description), to_string(*first_), kind_);
  }
  ++frames_;
}

ConstBytes FrameStack::add(const Description& description, ConstBytes frame) {
  admit(description);
  if (frames_ == 1) stored_ = stored_as(description, frame_bytes_ = frame.size());
  if (frame.size() != frame_bytes_) {
    engine::fail(
        ErrorCode::conflict,
        "cannot write {}: frame {} has {} B and the earlier ones {} B, but {} needs one size; use .mcap, or "
        ".raw for bytes",
        engine::quote(path_), frames_ - 1, frame.size(), frame_bytes_, kind_);
  }
  if (description.strides.empty() || !is_covered(description, frame.size())) return frame;
  images::pack(description, frame, packed_);
  return packed_;
}

}  // namespace framecast::files
