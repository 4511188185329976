#include "files/recording/ros_messages.hpp"

#include <array>
#include <climits>

#include "control/rules.hpp"
#include "engine/text.hpp"
#include "files/npy.hpp"
#include "files/recording/cdr.hpp"
#include "framecast/core/limits.hpp"
#include "images/raster.hpp"

namespace framecast::files::ros {
namespace {

using images::Pixels;
using images::Raster;

constexpr const char* kImageType = "sensor_msgs/msg/Image";

/// A type as an image's encoding spells it. Its place, from one, is its code in a PointField.
constexpr std::array<std::pair<DType, std::string_view>, 8> kRosTypes{{{DType::i8, "8S"},
                                                                       {DType::u8, "8U"},
                                                                       {DType::i16, "16S"},
                                                                       {DType::u16, "16U"},
                                                                       {DType::i32, "32S"},
                                                                       {DType::u32, "32U"},
                                                                       {DType::f32, "32F"},
                                                                       {DType::f64, "64F"}}};

std::optional<std::size_t> place_of(DType dtype) {
  const auto* type = std::ranges::find(kRosTypes, dtype, &std::pair<DType, std::string_view>::first);
  return type == kRosTypes.end() ? std::nullopt : std::optional<std::size_t>(type - kRosTypes.begin());
}

std::string used_type(std::string_view name, std::string_view fields) {
  return fmt::format("{:=<80}\nMSG: {}\n{}", "", name, fields);
}

mcap::Schema stamped_schema(const std::string& name, const std::string& fields) {
  return {name, "ros2msg",
          "std_msgs/Header header\n" + fields +
              used_type("std_msgs/Header", "builtin_interfaces/Time stamp\nstring frame_id\n") +
              used_type("builtin_interfaces/Time", "int32 sec\nuint32 nanosec\n")};
}

CdrWriter stamped(std::int64_t capture_ns, const std::string& frame_id) {
  const std::int64_t time = std::clamp<std::int64_t>(capture_ns, 0, INT32_MAX * std::nano::den);
  CdrWriter message;
  message.number(time / std::nano::den).number(time % std::nano::den).text(frame_id);
  return message;
}

std::string attribute_or(const Description& description, const std::string& name,
                         const std::string& otherwise) {
  const auto found = description.attributes.find(name);
  return found == description.attributes.end() ? otherwise : found->second;
}

/// With no size yet.
std::optional<Raster> raster_encoded_as(const std::string& encoding) {
  if (const std::optional<Pixels> pixels = images::pixels_named(encoding);
      pixels && *pixels <= Pixels::nv12) {
    if (*pixels < Pixels::yuyv && !encoding.ends_with('8') && !encoding.ends_with("16")) return std::nullopt;
    return Raster{*pixels, encoding.ends_with("16") ? DType::u16 : DType::u8, 0, 0, 0};
  }
  for (const auto& [dtype, name] : kRosTypes) {
    for (const Pixels pixels : {Pixels::grey, Pixels::rgb, Pixels::rgba}) {
      if (encoding == fmt::format("{}C{}", name, images::channels_of(pixels)))
        return Raster{pixels, dtype, 0, 0, 0};
    }
  }
  return std::nullopt;
}

/// Empty if ROS has none.
std::string encoding_of(const Raster& raster, const std::string& wanted) {
  const std::optional<Raster> named = raster_encoded_as(wanted);
  if (named && named->pixels == raster.pixels && named->dtype == raster.dtype) return wanted;
  if (raster.pixels == Pixels::yuyv) return "yuv422_yuy2";
  if (raster.pixels == Pixels::uyvy) return "yuv422";
  if (raster.pixels == Pixels::nv12) return "nv12";
  const std::optional<std::size_t> type = place_of(raster.dtype);
  if (raster.pixels == Pixels::i420 || raster.dtype == DType::u32 || !type) return "";
  if (raster.dtype == DType::u8 || raster.dtype == DType::u16)
    return fmt::format("{}{}", images::name_of(raster.pixels), 8 * element_bytes(raster.dtype));
  return fmt::format("{}C{}", kRosTypes.at(*type).second, images::channels_of(raster.pixels));
}

std::optional<Wrapper> image_wrapper(const Description& description, const std::string& frame_id) {
  const std::optional<Raster> found = images::raster_of(description);
  if (!found || description.attributes.contains(std::string(kFieldsAttribute))) return std::nullopt;
  const std::string encoding = encoding_of(*found, attribute_or(description, kImageEncodingAttribute, ""));
  if (encoding.empty()) return std::nullopt;
  const std::size_t least =
      std::max(control::extent_bytes(description), found->bytes() - found->row_bytes + 1);
  return Wrapper{
      stamped_schema(
          kImageType,
          "uint32 height\nuint32 width\nstring encoding\nuint8 is_bigendian\nuint32 step\nuint8[] data\n"),
      [=, raster = *found](std::int64_t capture_ns, std::size_t bytes) -> std::optional<Envelope> {
        if (bytes < least || bytes > raster.bytes()) return std::nullopt;
        CdrWriter message = stamped(capture_ns, frame_id);
        message.number(raster.height).number(raster.width).text(encoding).byte(0).number(raster.row_bytes);
        Envelope envelope{message.number(raster.bytes()).built(), {}};
        envelope.after.put(
            ConstBytes(std::vector<std::byte>(raster.bytes() - bytes)));  // The last row's padding.
        return envelope;
      }};
}

Wrapper compressed_image_wrapper(Pixels pixels, const std::string& frame_id) {
  return {stamped_schema("sensor_msgs/msg/CompressedImage", "string format\nuint8[] data\n"),
          [=](std::int64_t capture_ns, std::size_t bytes) {
            return Envelope{stamped(capture_ns, frame_id).text(images::name_of(pixels)).number(bytes).built(),
                            {}};
          }};
}

// Records with x, y and z among their fields, or rows of three or four floats.
std::vector<RecordField> point_fields(const Description& description) {
  const std::vector<std::size_t>& shape = description.shape;
  if (shape.size() < 2 || shape.size() > 3 || !description.strides.empty()) return {};
  std::vector<RecordField> fields;
  const bool floats = description.dtype == DType::f32 || description.dtype == DType::f64;
  const bool named = description.format == "points";
  if (floats && (named || (shape.size() == 2 && description.format.empty())) && shape.back() >= 3 &&
      shape.back() <= 4) {
    for (const char* name : {"x", "y", "z", "intensity"})
      fields.push_back({name, description.dtype, fields.size() * element_bytes(description.dtype), 1});
    fields.resize(shape.back());
  } else if (description.dtype == DType::u8 && (named || description.format.empty())) {
    fields = number_fields(attribute_or(description, std::string(kFieldsAttribute), ""), shape.back());
    std::erase_if(fields, [](const RecordField& field) { return !place_of(field.dtype); });
  }
  const auto has = [&](const char* name) { return std::ranges::count(fields, name, &RecordField::name) > 0; };
  return has("x") && has("y") && has("z") ? fields : std::vector<RecordField>();
}

std::optional<Wrapper> cloud_wrapper(const Description& description, const std::string& frame_id) {
  const std::vector<RecordField> fields = point_fields(description);
  if (fields.empty()) return std::nullopt;
  const std::size_t point = description.shape.back() * element_bytes(description.dtype);
  const std::size_t columns = description.shape.size() == 3 ? description.shape[1] : 0;
  const std::string point_field = used_type(
      "sensor_msgs/PointField",
      "uint8 INT8=1\nuint8 UINT8=2\nuint8 INT16=3\nuint8 UINT16=4\nuint8 INT32=5\nuint8 UINT32=6\n"
      "uint8 FLOAT32=7\nuint8 FLOAT64=8\nstring name\nuint32 offset\nuint8 datatype\nuint32 count\n");
  return Wrapper{
      stamped_schema("sensor_msgs/msg/PointCloud2",
                     "uint32 height\nuint32 width\nsensor_msgs/PointField[] fields\nbool is_bigendian\n"
                     "uint32 point_step\nuint32 row_step\nuint8[] data\nbool is_dense\n" +
                         point_field),
      [=](std::int64_t capture_ns, std::size_t bytes) -> std::optional<Envelope> {
        if (bytes % point != 0) return std::nullopt;
        const std::size_t points = bytes / point;
        const bool organised = columns > 0 && points % columns == 0;
        const std::size_t width = organised ? columns : points;
        CdrWriter message = stamped(capture_ns, frame_id);
        message.number(organised ? points / columns : 1).number(width).number(fields.size());
        for (const RecordField& field : fields)
          message.text(field.name)
              .number(field.offset)
              .byte(place_of(field.dtype).value_or(0) + 1)
              .number(field.count);
        Envelope envelope{message.byte(0).number(point).number(width * point).number(bytes).built(), {}};
        envelope.after.put(false);  // Not known to be free of invalid points.
        return envelope;
      }};
}

}  // namespace

std::optional<Wrapper> wrapper_for(const std::string& stream, const Description& description) {
  const std::string frame_id = attribute_or(description, kFrameIdAttribute, stream);
  if (const std::optional<Pixels> pixels = images::pixels_named(description.format);
      pixels && images::is_encoded(*pixels))
    return compressed_image_wrapper(*pixels, frame_id);
  std::optional<Wrapper> cloud = description.attributes.contains(kImageEncodingAttribute)
                                     ? std::nullopt
                                     : cloud_wrapper(description, frame_id);
  return cloud ? cloud : image_wrapper(description, frame_id);
}

bool is_image(const mcap::Channel& channel) {
  return channel.encoding == kEncoding && channel.schema &&
         (channel.schema->name == kImageType || channel.schema->name == "sensor_msgs/Image");
}

std::optional<Image> parse_image(ConstBytes message) try {
  CdrReader fields(message);
  const auto seconds = static_cast<std::int32_t>(fields.number());
  const std::int64_t stamp_ns = seconds * std::nano::den + fields.number();
  const std::string frame_id = fields.text();
  const std::size_t height = fields.number();
  const std::size_t width = fields.number();
  const std::string encoding = fields.text();
  const bool big_endian = fields.byte() != 0;
  const std::size_t step = fields.number();
  const ConstBytes data = fields.bytes();
  std::optional<Raster> raster = raster_encoded_as(encoding);
  if (!raster || step == 0 || frame_id.size() > limits::kNameBytes || !engine::is_utf8(frame_id))
    return std::nullopt;
  *raster = {raster->pixels, raster->dtype, height, width, step};
  Image image{images::description_of(*raster), stamp_ns, data, big_endian};
  if (data.size() != raster->bytes() || !images::raster_of(image.description)) return std::nullopt;
  image.description.attributes = {{kFrameIdAttribute, frame_id}, {kImageEncodingAttribute, encoding}};
  return image;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace framecast::files::ros
