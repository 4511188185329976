#pragma once

#include "images/shrink.hpp"
#include "view/watcher.hpp"

namespace framecast::view {

/// What a page wants to draw of a frame.
struct Wish {
  std::string mode;  ///< "image", "waveform", "spectrum", or else whichever suits the frame.
  images::Region region;
  std::size_t columns;
  std::size_t rows;
  std::optional<std::pair<std::size_t, std::size_t>> pixel;  ///< Whose value to tell.
  bool levels;                                               ///< If not, the page has them already.
};

/// The length of a JSON head in four bytes; that head, padded to four; the floats of a sample of levels; and
/// the tile's levels, as the head's `type`.
std::string preview_of(const Shot& shot, const std::string& ending, const Wish& wish);

}  // namespace framecast::view
