#pragma once

// Which frames are images, and how their pixels lie: docs/view.md.

#include <optional>

#include "engine/basics.hpp"
#include "framecast/core/description.hpp"

namespace framecast::images {

// clang-format off
enum class Pixels : std::uint8_t {
  grey, rgb, bgr, rgba, bgra, bayer_rggb, bayer_bggr, bayer_gbrg, bayer_grbg, yuyv, uyvy, nv12, i420, jpeg, png,
};
// clang-format on

/// By any of the names that ROS, GStreamer and ffmpeg have for it.
std::optional<Pixels> pixels_named(std::string_view format);
/// The first of those.
std::string_view name_of(Pixels pixels);

constexpr bool is_bayer(Pixels pixels) {
  return pixels >= Pixels::bayer_rggb && pixels <= Pixels::bayer_grbg;
}
/// Whether half as many rows of colour follow those of brightness.
constexpr bool has_chroma_rows(Pixels pixels) {
  return pixels == Pixels::nv12 || pixels == Pixels::i420;
}
constexpr bool is_encoded(Pixels pixels) {
  return pixels == Pixels::jpeg || pixels == Pixels::png;
}
/// Elements for each pixel of a row.
std::size_t channels_of(Pixels pixels);

/// An image whose rows are packed, with perhaps some bytes after each.
struct Raster {
  Pixels pixels;
  DType dtype;
  std::size_t height;
  std::size_t width;
  std::size_t row_bytes;

  [[nodiscard]] std::size_t bytes() const {
    return row_bytes * (has_chroma_rows(pixels) ? height + height / 2 : height);
  }
};

/// Nothing if such frames are not that.
std::optional<Raster> raster_of(const Description& description);
/// The inverse. Plain grey, RGB and RGBA have no format, and rows of colour count in the shape.
Description description_of(const Raster& raster);

/// The size of a frame of this shape, type and format. Nothing if the format does not say.
std::optional<std::size_t> whole_frame_bytes(const Description& description);

/// Copies a strided frame's elements side by side, last axis fastest. `frame` holds its whole extent.
void pack(const Description& description, ConstBytes frame, std::vector<std::byte>& packed);

}  // namespace framecast::images
