#pragma once

// What is done to an assembled frame's bytes before it is published.

#include <cstring>

#include "files/assembly/assembler.hpp"

namespace framecast::files {

/// Leaves only the frame's data at the start of its buffer, and gives its size. Gives nothing if it has none,
/// and so is no frame.
inline std::optional<std::size_t> keep_data(const Assembler::Frame& frame) {
  if (frame.sections.empty()) return frame.bytes;
  std::optional<std::size_t> kept;
  for (auto section = frame.sections.begin(); section != frame.sections.end(); ++section) {
    if (!section->second) continue;
    const auto next = std::next(section);
    const std::size_t bytes = (next == frame.sections.end() ? frame.bytes : next->first) - section->first;
    const std::size_t to = kept.value_or(0);
    if (to != section->first)
      std::memmove(frame.buffer.memory.data() + to, frame.buffer.memory.data() + section->first, bytes);
    kept = to + bytes;
  }
  return kept;
}

/// Whether what it lacks can be told by offsets in its data: all of it is known to be data.
inline bool can_be_padded(const Assembler::Frame& frame) {
  return !frame.lost &&
         std::ranges::all_of(frame.sections, [](const auto& section) { return section.second; });
}

/// Zeroes what the frame lacks. Sets a bit of `mask`, lowest first, for each `unit` of bytes that lacks any.
inline void pad(const Assembler::Frame& frame, std::size_t unit, Bytes mask) {
  std::ranges::fill(mask, std::byte());
  for (const auto [begin, end] : frame.coverage.gaps(frame.bytes)) {
    std::memset(frame.buffer.memory.data() + begin, 0, end - begin);
    for (std::size_t bit = begin / unit; bit < divide_up(end, unit); ++bit)
      mask[bit / 8] |= std::byte(1) << bit % 8;
  }
}

}  // namespace framecast::files
