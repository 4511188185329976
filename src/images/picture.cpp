#include "images/picture.hpp"

#include <fmt/format.h>
#include <turbojpeg.h>

#include <memory>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "images/compression.hpp"
#include "images/elements.hpp"

namespace framecast::images {
namespace {

std::size_t showable(std::size_t bytes) {
  if (bytes > Picture::kMaxBytes)
    engine::fail(ErrorCode::exhausted, "a frame of {} B is too large to show; the limit is {}", bytes,
                 Picture::kMaxBytes);
  return bytes;
}

// Gives a frame with no format the shape of what it really holds, which may be less than the largest.
void fit_shape(Description& description, std::size_t bytes) {
  std::vector<std::size_t>& shape = description.shape;
  const std::size_t extent = control::extent_bytes(description);
  if (!shape.empty() && extent > 0 && bytes >= extent) return;
  const std::size_t row =
      shape.empty() || extent == 0 || !description.strides.empty() ? 0 : extent / shape[0];
  if (row > 0 && bytes % row == 0) {
    shape[0] = bytes / row;
  } else {
    shape = {bytes / element_bytes(description.dtype)};
    description.strides.clear();
  }
}

// Three planes, as neural networks have them, are seen as three channels.
void interleave_planes(Description& description) {
  std::vector<std::size_t>& shape = description.shape;
  while (shape.size() > 3 && shape[0] == 1 && description.strides.empty()) shape.erase(shape.begin());
  if (shape.size() != 3 || shape[0] != 3 || shape[2] <= 4 || !description.strides.empty()) return;
  const std::size_t element = element_bytes(description.dtype);
  description.strides = {shape[2] * element, element, shape[1] * shape[2] * element};
  shape = {shape[1], shape[2], 3};
}

}  // namespace

Picture::Picture(const Description& description, ConstBytes frame) {
  engine::refuse_if(frame.empty(), "the frame is empty");
  showable(frame.size());
  Description plain{description.shape, description.dtype, description.strides, description.format,
                    frame.size()};
  if (pixels_named(plain.format) == Pixels::jpeg) {
    decode_jpeg(frame);
  } else if (const std::optional<Compression> compression = compression_named(plain.format)) {
    engine::refuse_if(plain.shape.empty(), "the frames are compressed, and their stream states no shape");
    plain = {.shape = plain.shape, .dtype = plain.dtype};
    std::vector<std::byte> elements(showable(control::extent_bytes(plain)));
    decompress(*compression, frame, element_bytes(plain.dtype), elements);
    take_elements(plain, elements);
  } else {
    take_elements(plain, frame);
  }
  pixel_bytes_ = channels_of(raster_.pixels) * element_bytes(raster_.dtype);
}

void Picture::decode_jpeg(ConstBytes frame) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int result) {
    if (result != 0 && tjGetErrorCode(decoder.get()) == TJERR_FATAL)
      engine::fail(ErrorCode::invalid_argument, "a JPEG frame is damaged: {}", tjGetErrorStr2(decoder.get()));
  };
  const auto* jpeg = reinterpret_cast<const unsigned char*>(frame.data());
  int width = 0;
  int height = 0;
  int sampling = 0;
  int space = 0;
  check(tjDecompressHeader3(decoder.get(), jpeg, frame.size(), &width, &height, &sampling, &space));
  engine::refuse_if(width <= 0 || height <= 0, "a JPEG frame is damaged: it has no picture");
  const Pixels pixels = space == TJCS_GRAY ? Pixels::grey : Pixels::rgb;
  const auto columns = static_cast<std::size_t>(width);
  raster_ = {pixels, DType::u8, static_cast<std::size_t>(height), columns, columns * channels_of(pixels)};
  bytes_.resize(showable(raster_.bytes()));
  check(tjDecompress2(decoder.get(), jpeg, frame.size(), reinterpret_cast<unsigned char*>(bytes_.data()),
                      width, 0, height, pixels == Pixels::grey ? TJPF_GRAY : TJPF_RGB, TJFLAG_LIMITSCANS));
}

void Picture::take_elements(Description description, ConstBytes frame) {
  if (description.format.empty()) {
    fit_shape(description, frame.size());
    interleave_planes(description);
  }
  const bool whole = frame.size() >= control::extent_bytes(description);
  if (whole && !description.strides.empty() && !raster_of(description)) {
    showable(control::extent_bytes({description.shape, description.dtype}));
    pack(description, frame, bytes_);
    description.strides.clear();
  } else {
    bytes_.assign(frame.begin(), frame.end());
  }
  std::optional<Raster> raster = whole ? raster_of(description) : std::nullopt;
  if (!raster && !description.format.empty()) {
    engine::fail(ErrorCode::invalid_argument, "frames of {} cannot be shown: {}", to_string(description),
                 pixels_named(description.format).value_or(Pixels::png) != Pixels::png
                     ? "the shape and size do not suit the format"
                     : "the format is not known; convert them to grey, RGB, Bayer, NV12 or JPEG");
  }
  const std::size_t bytes = control::extent_bytes(description);
  engine::refuse_if(bytes == 0, "the frame has no whole element");
  if (!raster || (raster->width == 1 && raster->pixels == Pixels::grey && description.strides.empty())) {
    std::erase(description.shape, 1);
    const std::size_t width = description.shape.empty() ? 1 : description.shape.back();
    const std::size_t row_bytes = width * element_bytes(description.dtype);
    raster = Raster{Pixels::grey, description.dtype, bytes / row_bytes, width, row_bytes};
  }
  raster_ = *raster;
  bytes_.resize(std::max(bytes_.size(), showable(raster_.bytes())));  // The last row may lack its padding.
}

std::array<std::uint8_t, 3> Picture::yuv(std::size_t x, std::size_t y) const {
  const auto byte = [&](std::size_t offset) { return std::to_integer<std::uint8_t>(bytes_[offset]); };
  const std::size_t row = raster_.row_bytes;
  if (!has_chroma_rows(raster_.pixels)) {
    const std::size_t pair = y * row + x / 2 * 4;
    const std::size_t luma = raster_.pixels == Pixels::uyvy ? 1 : 0;
    return {byte(pair + x % 2 * 2 + luma), byte(pair + 1 - luma), byte(pair + 3 - luma)};
  }
  const bool planar = raster_.pixels == Pixels::i420;
  const std::size_t blue = height() * row + (planar ? y / 2 * (row / 2) + x / 2 : y / 2 * row + x / 2 * 2);
  return {byte(y * row + x), byte(blue), byte(blue + (planar ? height() / 2 * (row / 2) : 1))};
}

// Each square of four gives one colour.
Picture::Colour Picture::from_mosaic(std::size_t x, std::size_t y) const {
  const Pixels pixels = raster_.pixels;
  const std::size_t red_x = pixels == Pixels::bayer_bggr || pixels == Pixels::bayer_grbg ? 1 : 0;
  const std::size_t red_y = pixels == Pixels::bayer_bggr || pixels == Pixels::bayer_gbrg ? 1 : 0;
  const auto level = [&](std::size_t right, std::size_t down) {
    return load_complex(dtype(), at(std::min(x - x % 2 + right, width() - 1),
                                    std::min(y - y % 2 + down, height() - 1)))
        .real();
  };
  return {level(red_x, red_y), (level(1 - red_x, red_y) + level(red_x, 1 - red_y)) / 2,
          level(1 - red_x, 1 - red_y)};
}

Picture::Colour Picture::colour(std::size_t x, std::size_t y) const {
  if (is_bayer(raster_.pixels)) return from_mosaic(x, y);
  Colour colour{};
  if (raster_.pixels >= Pixels::yuyv) {
    const auto [luma, u, v] = yuv(x, y);  // As BT.601 has them, from 16 to 235.
    const float grey = 1.164F * static_cast<float>(luma - 16);
    const auto blue = static_cast<float>(u - 128);
    const auto red = static_cast<float>(v - 128);
    colour = {grey + 1.596F * red, grey - 0.392F * blue - 0.813F * red, grey + 2.017F * blue};
    for (float& level : colour) level = std::clamp(level, 0.0F, 255.0F);
    return colour;
  }
  load_levels(dtype(), at(x, y), std::span(colour).first(coloured() ? 3 : 1));
  if (!coloured()) colour.fill(colour[0]);
  if (raster_.pixels == Pixels::bgr || raster_.pixels == Pixels::bgra) std::swap(colour[0], colour[2]);
  return colour;
}

std::string Picture::text(std::size_t x, std::size_t y) const {
  if (raster_.pixels >= Pixels::yuyv) return fmt::format("YUV {}", fmt::join(yuv(x, y), ", "));
  std::vector<std::string> values(channels_of(raster_.pixels));
  for (std::size_t channel = 0; channel < values.size(); ++channel)
    values[channel] = element_text(dtype(), at(x, y) + channel * element_bytes(dtype()));
  return fmt::to_string(fmt::join(values, ", "));
}

}  // namespace framecast::images
