#pragma once

#include <array>

#include "images/raster.hpp"

namespace framecast::images {

/// A copy of one frame, decoded into rows of pixels. A frame that is no image is one or more rows of levels.
class Picture {
 public:
  static constexpr std::size_t kMaxBytes = 512U << 20U;
  using Colour = std::array<float, 3>;

  /// Throws if the frame is empty, damaged, larger than that once decoded, or of an unknown format.
  Picture(const Description& description, ConstBytes frame);

  [[nodiscard]] std::size_t height() const { return raster_.height; }
  [[nodiscard]] std::size_t width() const { return raster_.width; }
  [[nodiscard]] DType dtype() const { return raster_.dtype; }
  [[nodiscard]] bool coloured() const { return raster_.pixels != Pixels::grey; }

  /// The first element of a pixel.
  [[nodiscard]] const std::byte* at(std::size_t x, std::size_t y) const {
    return &bytes_[y * raster_.row_bytes + x * pixel_bytes_];
  }
  /// Red, green and blue, on the scale of its elements.
  [[nodiscard]] Colour colour(std::size_t x, std::size_t y) const;
  /// A pixel's exact value, as the frame has it.
  [[nodiscard]] std::string text(std::size_t x, std::size_t y) const;

 private:
  void decode_jpeg(ConstBytes frame);
  void take_elements(Description description, ConstBytes frame);
  [[nodiscard]] std::array<std::uint8_t, 3> yuv(std::size_t x, std::size_t y) const;
  [[nodiscard]] Colour from_mosaic(std::size_t x, std::size_t y) const;

  Raster raster_{};
  std::size_t pixel_bytes_ = 0;
  std::vector<std::byte> bytes_;
};

}  // namespace framecast::images
