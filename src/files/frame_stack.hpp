#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/basics.hpp"
#include "framecast/core/description.hpp"

namespace framecast::files {

/// Frames as the steps along an array's first axis, which must all be like the first.
class FrameStack {
 public:
  /// `kind` is for messages, such as "a .npy array".
  FrameStack(std::string path, std::string kind) : path_(std::move(path)), kind_(std::move(kind)) {}

  /// How the array has such a frame: packed, in its shape if that covers it, and otherwise as a row of bytes.
  static Description stored_as(const Description& description, std::size_t frame_bytes);

  /// Gives its elements, until the next call. Throws if it is unlike the first.
  ConstBytes add(const Description& description, ConstBytes frame);
  /// Counts a frame whose size may vary. Throws if its shape or type is unlike the first one's.
  void admit(const Description& description);

  [[nodiscard]] bool started() const { return first_.has_value(); }
  /// Once it has started.
  [[nodiscard]] const Description& stored() const { return stored_; }

 private:
  std::string path_;
  std::string kind_;
  std::optional<Description> first_;
  std::size_t frame_bytes_ = 0;
  Description stored_;
  std::uint64_t frames_ = 0;
  std::vector<std::byte> packed_;
};

}  // namespace framecast::files
