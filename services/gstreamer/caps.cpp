#include "gstreamer/caps.hpp"

#include <array>

#include "engine/fail.hpp"

namespace framecast::gst {
namespace {

using images::Pixels;
using images::Raster;

std::optional<GstVideoInfo> video_info_of(const GstCaps& caps) {
  GstVideoInfo info;
  const bool raw = gst_structure_has_name(gst_caps_get_structure(&caps, 0), "video/x-raw") != 0;
  return raw && gst_video_info_from_caps(&info, &caps) != 0 ? std::optional(info) : std::nullopt;
}

/// With its planes where the raster has them.
GstVideoInfo laid_out_as(GstVideoInfo info, const Raster& raster) {
  const std::size_t chroma_row = raster.pixels == Pixels::i420 ? raster.row_bytes / 2 : raster.row_bytes;
  info.size = raster.bytes();
  for (std::size_t plane = 0; plane < info.finfo->n_planes; ++plane) {
    info.stride[plane] = static_cast<int>(plane == 0 ? raster.row_bytes : chroma_row);
    info.offset[plane] =
        plane == 0 ? 0 : raster.height * raster.row_bytes + (plane - 1) * raster.height / 2 * chroma_row;
  }
  return info;
}

bool lie_alike(const GstVideoInfo& one, const GstVideoInfo& other) {
  return one.size == other.size && std::ranges::equal(one.stride, other.stride) &&
         std::ranges::equal(one.offset, other.offset);
}

std::optional<Raster> raster_in(const GstStructure& fields, const std::optional<GstVideoInfo>& info) {
  const char* format = gst_structure_get_string(&fields, "format");
  const std::optional<Pixels> pixels = images::pixels_named(format != nullptr ? format : "");
  int width = 0;
  int height = 0;
  gst_structure_get(&fields, "width", G_TYPE_INT, &width, "height", G_TYPE_INT, &height, nullptr);
  if (!pixels || width <= 0 || height <= 0 || (!info && !images::is_bayer(*pixels))) return std::nullopt;
  const auto columns = static_cast<std::size_t>(width);
  const Raster raster{*pixels, info && info->finfo->depth[0] > 8 ? DType::u16 : DType::u8,
                      static_cast<std::size_t>(height), columns,
                      info ? static_cast<std::size_t>(info->stride[0]) : round_up(columns, 4)};
  if (info && !lie_alike(*info, laid_out_as(*info, raster))) return std::nullopt;
  return images::raster_of(images::description_of(raster)) ? std::optional(raster) : std::nullopt;
}

Owned<GstCaps> raw_caps_of(const Raster& raster) {
  constexpr std::array<const char*, 13> kFormats{
      "GRAY8", "RGB",  "BGR",  "RGBA", "BGRA", "rggb", "bggr",
      "gbrg",  "grbg", "YUY2", "UYVY", "NV12", "I420"};  // By `Pixels`.
  const bool deep_grey = raster.pixels == Pixels::grey && raster.dtype == DType::u16;
  const bool bayer = images::is_bayer(raster.pixels);
  if ((raster.dtype != DType::u8 && !deep_grey) || (bayer && raster.row_bytes != round_up(raster.width, 4)))
    return nullptr;
  return Owned<GstCaps>(
      gst_caps_new_simple(bayer ? "video/x-bayer" : "video/x-raw", "format", G_TYPE_STRING,
                          deep_grey ? "GRAY16_LE" : kFormats.at(static_cast<std::size_t>(raster.pixels)),
                          "width", G_TYPE_INT, static_cast<int>(raster.width), "height", G_TYPE_INT,
                          static_cast<int>(raster.height), "framerate", GST_TYPE_FRACTION, 0, 1, nullptr));
}

}  // namespace

Description description_of(const GstCaps& caps) {
  const GstCapsFeatures* features = gst_caps_get_features(&caps, 0);
  engine::refuse_if(gst_caps_features_contains(features, GST_CAPS_FEATURE_MEMORY_SYSTEM_MEMORY) == 0,
                    "the buffers are not in host memory; put an element that downloads them before it");
  const GstStructure* fields = gst_caps_get_structure(&caps, 0);
  const std::string kind = gst_structure_get_name(fields);
  const std::optional<GstVideoInfo> info = video_info_of(caps);
  Description description{.format = kind == "image/jpeg"  ? "jpeg"
                                    : kind == "image/png" ? "png"
                                                          : kind,
                          .frame_bytes = info ? info->size : 0};
  if (info) description.format += std::string(" ") + info->finfo->name;
  if (const std::optional<Raster> raster = raster_in(*fields, info))
    description = images::description_of(*raster);
  description.control_bytes = sizeof(BufferFacts);
  const std::unique_ptr<gchar, void (*)(gpointer)> text(gst_caps_to_string(&caps), g_free);
  description.attributes[kCapsAttribute] = text.get();
  return description;
}

Owned<GstCaps> caps_of(const Description& description) {
  if (const auto stated = description.attributes.find(kCapsAttribute);
      stated != description.attributes.end()) {
    Owned<GstCaps> caps(gst_caps_from_string(stated->second.c_str()));
    engine::refuse_if(!caps || gst_caps_is_fixed(caps.get()) == 0,
                      "the stream's attribute gst.caps is not one format");
    // A slice, or a stage's output, may have kept the attribute of other frames.
    const Description meant = description_of(*caps);
    if (std::tie(meant.shape, meant.dtype, meant.strides, meant.format) ==
        std::tie(description.shape, description.dtype, description.strides, description.format))
      return caps;
  }
  if (const std::optional<Raster> raster = images::raster_of(description)) {
    if (Owned<GstCaps> caps = raw_caps_of(*raster)) return caps;
  }
  const std::optional<Pixels> pixels = images::pixels_named(description.format);
  if (pixels != Pixels::jpeg && pixels != Pixels::png)
    return Owned<GstCaps>(gst_caps_new_empty_simple("application/octet-stream"));
  return Owned<GstCaps>(gst_caps_new_simple(pixels == Pixels::jpeg ? "image/jpeg" : "image/png", "framerate",
                                            GST_TYPE_FRACTION, 0, 1, nullptr));
}

Owned<GstCaps> shaped_first(GstCaps& offered) {
  const Owned<GstCaps> shaped(gst_caps_from_string(
      "video/x-raw, format={RGB, RGBA, BGR, BGRA, RGBx, BGRx, NV12, I420, YUY2, UYVY, GRAY16_LE, GRAY8}"));
  return Owned<GstCaps>(gst_caps_merge(
      gst_caps_intersect_full(&offered, shaped.get(), GST_CAPS_INTERSECT_FIRST), gst_caps_copy(&offered)));
}

std::optional<GstVideoInfo> unusual_layout(const Description& description, const GstCaps& caps) {
  const std::optional<GstVideoInfo> usual = video_info_of(caps);
  const std::optional<Raster> raster = images::raster_of(description);
  if (!usual || !raster) return std::nullopt;
  const GstVideoInfo real = laid_out_as(*usual, *raster);
  return lie_alike(*usual, real) ? std::nullopt : std::optional(real);
}

}  // namespace framecast::gst
