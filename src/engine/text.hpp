#pragma once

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

/// A file of up to 4 MiB. Throws `invalid_argument`, naming it.
std::string read_text(const std::string& path);

}  // namespace framecast::engine
