#pragma once

#include <cstddef>
#include <optional>

namespace framecast {

/// Some of a frame's rows or bytes: from `first` up to, and without, `end`.
struct Range {
  std::size_t first = 0;
  std::optional<std::size_t> end{};  ///< Absent means the frame's end.
};

}  // namespace framecast
