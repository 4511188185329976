#include "images/raster.hpp"

#include <array>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/text.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::images {
namespace {

// In the order of `Pixels`.
constexpr std::array<std::string_view, 15> kPixelNames{
    "mono,mono8,mono10,mono12,mono14,mono16,grey,gray,gray8,gray10le,gray12le,gray16le,gray16_le,grayf32le",
    "rgb,rgb8,rgb16,rgb24,rgb48le",
    "bgr,bgr8,bgr16,bgr24,bgr48le",
    "rgba,rgba8,rgba16,rgba64le,rgbx,rgb0",
    "bgra,bgra8,bgra16,bgra64le,bgrx,bgr0",
    "bayer_rggb,bayer_rggb8,bayer_rggb16,bayer_rggb16le,rggb",
    "bayer_bggr,bayer_bggr8,bayer_bggr16,bayer_bggr16le,bggr",
    "bayer_gbrg,bayer_gbrg8,bayer_gbrg16,bayer_gbrg16le,gbrg",
    "bayer_grbg,bayer_grbg8,bayer_grbg16,bayer_grbg16le,grbg",
    "yuyv,yuy2,yuyv422,yuv422_yuy2",
    "uyvy,uyvy422,yuv422",
    "nv12",
    "i420,yuv420p,yuvj420p",
    "jpeg,jpg,mjpeg",
    "png"};

std::optional<Pixels> pixels_by_shape(const std::vector<std::size_t>& shape) {
  const std::size_t channels = shape.size() == 3 ? shape[2] : 1;
  if (channels == 3) return Pixels::rgb;
  if (channels == 4) return Pixels::rgba;
  return channels == 1 ? std::optional(Pixels::grey) : std::nullopt;
}

}  // namespace

std::optional<Pixels> pixels_named(std::string_view format) {
  std::string lower(format);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  for (std::size_t at = 0; at < kPixelNames.size(); ++at) {
    if (std::ranges::count(engine::split_list(kPixelNames[at]), lower) > 0) return static_cast<Pixels>(at);
  }
  return std::nullopt;
}

std::string_view name_of(Pixels pixels) {
  const std::string_view names = kPixelNames.at(static_cast<std::size_t>(pixels));
  return names.substr(0, names.find(','));
}

std::size_t channels_of(Pixels pixels) {
  if (pixels == Pixels::rgb || pixels == Pixels::bgr) return 3;
  if (pixels == Pixels::rgba || pixels == Pixels::bgra) return 4;
  return pixels == Pixels::yuyv || pixels == Pixels::uyvy ? 2 : 1;
}

std::optional<Raster> raster_of(const Description& description) {
  const std::vector<std::size_t>& shape = description.shape;
  const std::vector<std::size_t>& strides = description.strides;
  const auto too_long = [](std::size_t length) { return length > limits::kFrameBytes; };
  if (shape.size() < 2 || shape.size() > 3 || std::ranges::count(shape, 0) > 0 ||
      std::ranges::any_of(strides, too_long) || too_long(control::extent_bytes({shape, description.dtype})))
    return std::nullopt;
  const std::optional<Pixels> pixels =
      description.format.empty() ? pixels_by_shape(shape) : pixels_named(description.format);
  if (!pixels || is_encoded(*pixels)) return std::nullopt;
  const std::size_t element = element_bytes(description.dtype);
  const std::size_t pixel = channels_of(*pixels) * element;
  if (channels_of(*pixels) != (shape.size() == 3 ? shape[2] : 1)) return std::nullopt;
  Raster raster{*pixels, description.dtype, shape[0], shape[1], shape[1] * pixel};
  if (!strides.empty()) {
    if (strides[0] < raster.row_bytes || strides[1] != pixel || strides.back() != element)
      return std::nullopt;
    raster.row_bytes = strides[0];
  }
  if (*pixels >= Pixels::yuyv && (raster.dtype != DType::u8 || raster.width % 2 != 0)) return std::nullopt;
  if (!has_chroma_rows(*pixels)) return raster;
  // The shape is the picture's if the frame has room for that, and otherwise counts the rows of colour.
  if (raster.bytes() > description.frame_bytes) {
    if (raster.height % 3 != 0) return std::nullopt;
    raster.height = raster.height / 3 * 2;
  }
  return raster.height % 2 == 0 ? std::optional(raster) : std::nullopt;
}

Description description_of(const Raster& raster) {
  const std::size_t channels = channels_of(raster.pixels);
  const std::size_t element = element_bytes(raster.dtype);
  Description description{.shape = {raster.bytes() / raster.row_bytes, raster.width},
                          .dtype = raster.dtype,
                          .frame_bytes = raster.bytes()};
  if (channels > 1) description.shape.push_back(channels);
  if (raster.row_bytes != raster.width * channels * element) {
    description.strides = {raster.row_bytes, channels * element, element};
    description.strides.resize(description.shape.size());
  }
  if (pixels_by_shape(description.shape) != raster.pixels) description.format = name_of(raster.pixels);
  return description;
}

std::optional<std::size_t> whole_frame_bytes(const Description& description) {
  if (description.format.empty()) return control::extent_bytes(description);
  Description roomy = description;
  roomy.frame_bytes = SIZE_MAX;
  const std::optional<Raster> raster = raster_of(roomy);
  return raster ? std::optional(raster->bytes()) : std::nullopt;
}

void pack(const Description& description, ConstBytes frame, std::vector<std::byte>& packed) {
  const std::vector<std::size_t>& shape = description.shape;
  const std::size_t bytes = control::extent_bytes({shape, description.dtype});
  engine::refuse_if(bytes > limits::kFrameBytes,
                    "its strides repeat elements, to more than a frame can hold");
  packed.resize(bytes);
  std::size_t axes = shape.size();
  std::size_t run = element_bytes(description.dtype);
  for (; axes > 0 && description.strides[axes - 1] == run; --axes) run *= shape[axes - 1];
  for (std::size_t done = 0; done < bytes; done += run) {
    std::size_t offset = 0;
    for (std::size_t axis = axes, rest = done / run; axis-- > 0; rest /= shape[axis])
      offset += rest % shape[axis] * description.strides[axis];
    copy_bytes(frame.subspan(offset, run), &packed[done]);
  }
}

}  // namespace framecast::images
