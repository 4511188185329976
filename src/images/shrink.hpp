#pragma once

// A picture, made small enough to send and to draw.

#include "images/picture.hpp"

namespace framecast::images {

struct Region {
  std::size_t x = 0;
  std::size_t y = 0;
  std::size_t width = SIZE_MAX;
  std::size_t height = SIZE_MAX;

  /// The part of it that lies in an area of this size, and at least one pixel.
  [[nodiscard]] Region within(std::size_t columns, std::size_t rows) const;
};

struct Tile {
  Region region;  ///< What it shows.
  std::size_t width;
  std::size_t height;
  std::size_t channels;
  std::size_t whole_width;  ///< Of what the region is a part of.
  std::vector<float> levels{};
};

enum class Plot : std::uint8_t { image, waveform, spectrum };

/// A picture of at most four rows or columns holds samples, and is shown as curves.
Plot usual_plot(const Picture& picture);

/// At most so many columns and rows. A grey pixel is the highest of those that it stands for, so that a lone
/// peak is seen. A coloured one is the middle one.
Tile shrink(const Picture& picture, Region region, std::size_t columns, std::size_t rows);

/// Of pixels that are spread evenly over the region, as they are: for a histogram.
std::vector<float> sample_levels(const Picture& picture, Region region);

/// Each row of the tile is a curve, with the lowest and the highest level of each column as its channels. The
/// curves are the picture's first rows, or its columns if it is only a few wide. Of a complex row, they are
/// the real and the imaginary part.
Tile waveform(const Picture& picture, Region region, std::size_t columns);

/// The same for the power of each, in decibels, averaged over windows of up to 4,096 samples. Frequencies run
/// from zero to half the sample rate or, if the samples are complex, from minus that half.
Tile spectrum(const Picture& picture, Region region, std::size_t columns);

}  // namespace framecast::images
