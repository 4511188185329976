#include "files/file_sink.hpp"

#include <unistd.h>

#include "engine/text.hpp"

namespace framecast::files {
namespace {

constexpr std::size_t kSinkBufferBytes = 64U << 10U;

}  // namespace

FileSink::FileSink(const std::string& path, bool replace)
    : output_(path, replace), npy_(engine::has_suffix(path, "npy")), stack_(path, "a .npy array") {
  if (npy_ && lseek(output_.fd(), 0, SEEK_CUR) < 0) output_.failed();
}

std::string FileSink::header() const {
  const auto fields = stored_.attributes.find(std::string(kFieldsAttribute));
  return write_npy_header(frames_, stored_.shape, stored_.dtype,
                          fields == stored_.attributes.end() ? "" : fields->second);
}

void FileSink::begin(const Description& description) {
  output_.begin();
  if (npy_) start_array(description);
}

void FileSink::start_array(const Description& stored) {
  stored_ = stored;
  output_.cut(0);  // An earlier header may have had another shape, and another length.
  const std::string empty = header();
  output_.write({std::as_bytes(std::span(empty))});
}

void FileSink::write(const Description& description, ConstBytes frame, const FrameFacts& /*facts*/) {
  if (npy_) {
    const bool first = !stack_.started();
    frame = stack_.add(description, frame);
    if (first) start_array(stack_.stored());
  }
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
