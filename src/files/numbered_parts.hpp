#pragma once

// The files that stand for one that was split: run_0000.mcap, run_0001.mcap and so on, for run.mcap.

#include <filesystem>
#include <map>

#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::files {

inline std::string part_name(std::filesystem::path whole, std::size_t number) {
  return whole.replace_filename(
      fmt::format("{}_{:04}{}", whole.stem().string(), number, whole.extension().string()));
}

/// Those that exist, by number.
inline std::map<std::size_t, std::string> existing_parts(const std::filesystem::path& whole) {
  std::map<std::size_t, std::string> parts;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(("." / whole).parent_path(), ignored)) {
    const std::string stem = entry.path().stem();
    std::size_t number = 0;
    if (engine::parse_whole(stem.substr(stem.rfind('_') + 1), number) &&
        entry.path().filename() == part_name(whole.filename(), number))
      parts[number] = part_name(whole, number);
  }
  return parts;
}

/// The same, in order. The earliest may have been deleted. Throws if one is missing between two others.
inline std::vector<std::string> whole_series(const std::string& whole) {
  std::vector<std::string> series;
  std::size_t expected = 0;
  for (auto& [number, path] : existing_parts(whole)) {
    if (!series.empty() && number != expected) {
      engine::fail(ErrorCode::invalid_argument, "its part {} is missing; copy it, or name one part",
                   engine::quote(part_name(whole, expected)));
    }
    expected = number + 1;
    series.push_back(std::move(path));
  }
  return series;
}

}  // namespace framecast::files
