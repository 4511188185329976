#pragma once

// What names and descriptions may be. The SDK checks early, and the registry again for any client.

#include <string_view>

#include "framecast/core/description.hpp"

namespace framecast::control {

inline constexpr std::string_view kNameLetters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/";

/// The inverse of `to_string`. Throws.
DType dtype_named(std::string_view name);

/// `what` is "stream", or the name of something else that follows the same rule.
void check_stream_name(std::string_view name, std::string_view what = "stream");

/// In a pattern, `*` stands for any text, slashes too.
constexpr bool is_pattern(std::string_view name) {
  return name.find('*') != std::string_view::npos;
}
/// Throws unless it is a stream's name, but for its stars.
void check_pattern(std::string_view pattern);
bool matches(const std::string& pattern, const std::string& name);
bool matches_any(const std::vector<std::string>& patterns, const std::string& name);

/// Where two channel endpoints meet in the registry: their names in order, joined by a colon.
std::string channel_record(const std::string& one, const std::string& other);
bool is_channel_record(std::string_view name);
/// For a stream's name, a pattern or a channel's record.
void check_record_name(std::string_view name);

void check_limit(std::string_view what, std::size_t value, std::size_t limit);

/// For free text: UTF-8, and at most `max_bytes` long. `what` names it in the error.
void check_text(std::string_view what, std::string_view text, std::size_t max_bytes);

void check_attributes(const Attributes& attributes);
void check_description(const Description& description);

/// Whether they differ in nothing but their attributes.
bool same_frames(const Description& one, const Description& other);

/// The bytes that the shape and strides span. Saturates rather than overflows.
std::size_t extent_bytes(const Description& description);

/// Whether the group shares its MAC address with 224.0.0.0/24, which switches send to every port.
constexpr bool is_flooded(std::uint32_t group) {
  return (group & 0x7FFF00U) == 0;
}

}  // namespace framecast::control
