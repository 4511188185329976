#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/text.hpp"

namespace framecast::files {

/// A value as Python prints it, as far as a .npy header needs. It points into the text.
struct PythonLiteral {
  std::string_view text;             ///< All of it, with any brackets or quotation marks.
  std::vector<PythonLiteral> items;  ///< Of a list or a tuple, or a dict's keys and values in turn.

  [[nodiscard]] bool is_string() const { return text.starts_with('\'') || text.starts_with('"'); }
  [[nodiscard]] std::string_view string() const { return is_string() ? text.substr(1, text.size() - 2) : ""; }

  /// Takes one from the front of `rest`. Gives nothing if that is not valid.
  static std::optional<PythonLiteral> parse(std::string_view& rest, int depth_left = 32) {
    rest = engine::trim(rest);
    if (rest.starts_with("u'")) rest.remove_prefix(1);  // Python 2 wrote these.
    if (rest.empty() || depth_left == 0) return std::nullopt;
    PythonLiteral value{rest, {}};
    if (value.is_string()) {
      std::size_t end = 1;
      while (end < rest.size() && rest[end] != rest.front()) end += rest[end] == '\\' ? 2U : 1U;
      if (end >= rest.size()) return std::nullopt;
      rest.remove_prefix(end + 1);
    } else if (const std::size_t kind = std::string_view("([{").find(rest.front());
               kind != std::string_view::npos) {
      for (rest = engine::trim(rest.substr(1)); !rest.starts_with(")]}"[kind]);) {
        std::optional<PythonLiteral> item = parse(rest, depth_left - 1);
        if (!item) return std::nullopt;
        value.items.push_back(std::move(*item));
        rest = engine::trim(rest);
        if (rest.starts_with(',') || rest.starts_with(':')) rest = engine::trim(rest.substr(1));
      }
      rest.remove_prefix(1);
    } else {
      rest.remove_prefix(std::min(rest.find_first_of(",:)]} \t\r\n"), rest.size()));
    }
    value.text = value.text.substr(0, static_cast<std::size_t>(rest.data() - value.text.data()));
    return value.text.empty() ? std::nullopt : std::optional(std::move(value));
  }
};

}  // namespace framecast::files
