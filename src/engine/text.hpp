#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace framecast::engine {

bool is_utf8(std::string_view text);

/// Unchanged if a terminal would only show it. Otherwise as `quote` gives it, less the quotation marks.
std::string printable(std::string_view text);

/// Without the space, or a byte order mark, around it.
std::string_view trim(std::string_view text);

/// The items between commas, trimmed. Empty ones are left out.
std::vector<std::string> split_list(std::string_view text);

/// As much of its start as fits in `bytes`, with no character cut in two.
std::string_view shorten(std::string_view text, std::size_t bytes);

/// Whether the name ends in a dot and one of the `suffixes`, in any case. They are given as "tif|tiff".
bool has_suffix(const std::string& name, std::string_view suffixes);

/// Returns whether all of the text is one number that fits. An integer may be given a `base` other than 10.
template <class Number>
bool parse_whole(std::string_view text, Number& number, auto... base) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base...);
  return error == std::errc() && end == text.data() + text.size();
}

/// A number of bytes, or "inf" for the largest.
inline std::optional<std::size_t> parse_bytes(std::string_view text) {
  std::size_t bytes = SIZE_MAX;
  return text == "inf" || parse_whole(text, bytes) ? std::optional(bytes) : std::nullopt;
}

/// A file of up to 4 MiB. Throws `invalid_argument`, naming it.
std::string read_text(const std::string& path);

}  // namespace framecast::engine
