#include "control/rules.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include <tuple>
#include "engine/fail.hpp"
#include "engine/text.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::control {
namespace {

std::size_t multiply_add(std::size_t a, std::size_t b, std::size_t c) {
  std::size_t result = 0;
  return __builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result) ? SIZE_MAX
                                                                                             : result;
}

}  // namespace

using engine::fail;

void check_stream_name(std::string_view name, std::string_view what) {
  if (name.size() > limits::kNameBytes) {
    fail(ErrorCode::invalid_argument, "a {} name of {} bytes is over the limit of {}", what, name.size(),
         limits::kNameBytes);
  }
  const std::string parts = fmt::format("/{}/", name);
  const auto has = [&](std::string_view piece) { return parts.find(piece) != std::string::npos; };
  if (name.find_first_not_of(kNameLetters) != std::string_view::npos || has("//") || has("/./") ||
      has("/../")) {
    fail(ErrorCode::invalid_argument,
         "{} is not a valid {} name: use letters, digits, '.', '_' and '-', in parts joined by '/', such "
         "as camera/front",
         engine::quote(name), what);
  }
}

void check_pattern(std::string_view pattern) {
  std::string example(pattern);
  std::ranges::replace(example, '*', 'x');
  try {
    check_stream_name(example);
  } catch (const Error&) {
    engine::fail(ErrorCode::invalid_argument,
                 "{} is not a pattern: use a stream's name, with * for any text, such as camera/*",
                 engine::quote(pattern));
  }
}

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool matches_any(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches(pattern, name); });
}

std::string channel_record(const std::string& one, const std::string& other) {
  return std::min(one, other) + ":" + std::max(one, other);
}

bool is_channel_record(std::string_view name) {
  return name.find(':') != std::string_view::npos;
}

void check_record_name(std::string_view name) {
  if (is_pattern(name)) return check_pattern(name);
  const std::size_t colon = name.find(':');
  check_stream_name(name.substr(0, colon));
  if (is_channel_record(name)) check_stream_name(name.substr(colon + 1));
}

void check_limit(std::string_view what, std::size_t value, std::size_t limit) {
  if (value > limit) fail(ErrorCode::invalid_argument, "{} is {}, over the limit of {}", what, value, limit);
}

void check_text(std::string_view what, std::string_view text, std::size_t max_bytes) {
  if (text.size() > max_bytes) {
    fail(ErrorCode::invalid_argument, "{} of {} bytes is over the limit of {}", what, text.size(), max_bytes);
  }
  if (!engine::is_utf8(text))
    fail(ErrorCode::invalid_argument, "{} is not UTF-8: {}", what, engine::quote(text));
}

bool same_frames(const Description& one, const Description& other) {
  const auto frames = [](const Description& of) {
    return std::tie(of.shape, of.dtype, of.strides, of.format, of.frame_bytes, of.control_bytes);
  };
  return frames(one) == frames(other);
}

std::size_t extent_bytes(const Description& description) {
  if (std::ranges::count(description.shape, 0) > 0) return 0;
  const bool strided = description.strides.size() == description.shape.size();
  std::size_t bytes = element_bytes(description.dtype);
  for (std::size_t axis = 0; axis < description.shape.size(); ++axis) {
    const std::size_t length = description.shape[axis];
    bytes =
        strided ? multiply_add(length - 1, description.strides[axis], bytes) : multiply_add(bytes, length, 0);
  }
  return bytes;
}

void check_description(const Description& description) {
  check_limit("the frame size in bytes", description.frame_bytes, limits::kFrameBytes);
  check_limit("the control block's size in bytes", description.control_bytes, limits::kControlBytes);
  check_limit("the number of dimensions", description.shape.size(), limits::kDimensions);
  if (!description.strides.empty() && description.strides.size() != description.shape.size()) {
    fail(ErrorCode::invalid_argument, "there are {} strides for {} dimensions", description.strides.size(),
         description.shape.size());
  }
  // A named format, such as a compressed one, may take less room than its shape.
  const std::size_t extent = extent_bytes(description);
  if (!description.shape.empty() && description.format.empty() && extent > description.frame_bytes) {
    fail(ErrorCode::invalid_argument, "the shape needs {} B, but frame_bytes is {}", extent,
         description.frame_bytes);
  }
  check_text("a format name", description.format, limits::kNameBytes);
  check_attributes(description.attributes);
}

void check_attributes(const Attributes& attributes) {
  std::size_t attribute_bytes = 0;
  for (const auto& [name, value] : attributes) {
    attribute_bytes += name.size() + value.size();
    check_limit("the attributes' size in bytes", attribute_bytes, limits::kAttributeBytes);
    check_text("an attribute's name", name, limits::kNameBytes);
    check_text("an attribute's value", value, limits::kAttributeBytes);
  }
}

}  // namespace framecast::control
