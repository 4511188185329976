#pragma once

#include "engine/basics.hpp"

namespace framecast::files {

/// Reverses the bytes of each whole number of this width.
inline void swap_byte_order(Bytes numbers, std::size_t width) {
  for (std::size_t at = 0; width > 1 && at + width <= numbers.size(); at += width)
    std::ranges::reverse(numbers.subspan(at, width));
}

}  // namespace framecast::files
