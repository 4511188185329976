#include "files/file_sink.hpp"

#include <unistd.h>

#include <tuple>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::files {
namespace {

constexpr std::size_t kSinkBufferBytes = 64U << 10U;

auto elements_of(const Description& description) {
  return std::tie(description.shape, description.dtype, description.strides, description.format);
}

}  // namespace

FileSink::FileSink(const std::string& path, bool replace)
    : output_(path, replace), npy_(engine::has_suffix(path, "npy")) {
  if (npy_ && lseek(output_.fd(), 0, SEEK_CUR) < 0) output_.failed();
}

std::string FileSink::header() const {
  const auto fields = stored_.attributes.find(std::string(kFieldsAttribute));
  return write_npy_header(frames_, stored_.shape, stored_.dtype,
                          fields == stored_.attributes.end() ? "" : fields->second);
}

void FileSink::begin(const Description& description) {
  output_.begin();
  stored_ = description;
  const std::string empty = npy_ ? header() : "";
  output_.write({std::as_bytes(std::span(empty))});
}

// Frames that are not simply their shape's elements are kept as rows of bytes.
void FileSink::start_array(const Description& description, std::size_t frame_bytes) {
  stored_ = described_ = description;
  const bool plain = description.format.empty() && description.strides.empty();
  const std::size_t element = element_bytes(description.dtype);
  if (plain && description.shape.empty() && frame_bytes != element && frame_bytes % element == 0) {
    stored_.shape = {frame_bytes / element};
  } else if (!plain || frame_bytes != control::extent_bytes(description)) {
    stored_ = {.shape = {frame_bytes}};
  }
  frame_bytes_ = frame_bytes;
  output_.cut(0);  // The first header may have had another shape, and another length.
  const std::string empty = header();
  output_.write({std::as_bytes(std::span(empty))});
}

void FileSink::check_array(const Description& description, std::size_t frame_bytes) {
  if (!frame_bytes_) start_array(description, frame_bytes);
  const std::uint64_t number = frames_ + ends_.size();
  if (elements_of(description) != elements_of(described_)) {
    engine::fail(ErrorCode::conflict,
                 "cannot write {}: frame {} is {} and the earlier ones {}, but a .npy array has one shape "
                 "and type; use .mcap",
                 engine::quote(output_.path()), number, to_string(description), to_string(described_));
  }
  if (frame_bytes != frame_bytes_) {
    engine::fail(
        ErrorCode::conflict,
        "cannot write {}: frame {} has {} B and the earlier ones {} B, but a .npy array needs one size; "
        "use .mcap, or .raw for bytes",
        engine::quote(output_.path()), number, frame_bytes, frame_bytes_.value_or(0));
  }
}

void FileSink::write(const Description& description, ConstBytes frame) {
  if (npy_) check_array(description, frame.size());
  ends_.push_back(buffer_.size() + frame.size());
  if (ends_.back() >= kSinkBufferBytes) return write_out(frame);
  buffer_.insert(buffer_.end(), frame.begin(), frame.end());
}

void FileSink::write_out(ConstBytes tail) {
  if (ends_.empty()) return;
  const std::uint64_t start = output_.written();
  try {
    output_.write({buffer_, tail});
  } catch (const Error&) {
    count_frames(start);
    throw;
  }
  count_frames(start);
}

// Keeps the frames that were written whole since `start`, and forgets the rest.
void FileSink::count_frames(std::uint64_t start) {
  const auto broken = std::ranges::upper_bound(ends_, output_.written() - start);
  const std::size_t whole_bytes = broken == ends_.begin() ? 0 : *std::prev(broken);
  frames_ += static_cast<std::uint64_t>(broken - ends_.begin());
  ends_.clear();
  buffer_.clear();
  output_.cut(start + whole_bytes);
  if (!npy_) return;
  const std::string text = header();
  if (std::cmp_not_equal(pwrite(output_.fd(), text.data(), text.size(), 0), text.size())) output_.failed();
}

void FileSink::finish() {
  flush();
  output_.sync();
}

}  // namespace framecast::files
