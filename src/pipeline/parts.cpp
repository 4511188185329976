#include "framecast/parts.hpp"

#include <fmt/ranges.h>

#include <set>

#include "control/rules.hpp"
#include "engine/basics.hpp"
#include "engine/fail.hpp"
#include "engine/text.hpp"
#include "framecast/core/limits.hpp"

// A stream's attribute lists them, as in "image:u16[512,1024];count:i64[];peaks:f32[<=1000,4]".
namespace framecast {
namespace {

constexpr const char* kParts = "parts";  // The format, and that attribute.
constexpr std::string_view kUpTo = "<=";
constexpr std::size_t kPartAlignment = 128;
constexpr std::size_t kMaxParts = 256;

void check_part(const NamedParts::Part& part) {
  const bool word = std::ranges::all_of(part.name, [](char letter) {
    return control::kNameLetters.find(letter) != std::string_view::npos && letter != '.' && letter != '-' &&
           letter != '/';
  });
  if (!word || part.name.empty() || part.name.size() > limits::kNameBytes) {
    engine::fail(ErrorCode::invalid_argument, "{} is not a part's name: use up to {} letters, digits and '_'",
                 engine::quote(part.name), limits::kNameBytes);
  }
  control::check_limit("the number of dimensions", part.shape.size(), limits::kDimensions);
  if (std::ranges::count(part.shape, 0) > 0)
    engine::fail(ErrorCode::invalid_argument, "the part {} has an axis of length 0", part.name);
  if (part.varies && part.shape.empty())
    engine::fail(ErrorCode::invalid_argument, "the part {} is a scalar, so it has no length to vary",
                 part.name);
  control::check_limit("the size in bytes of the part " + part.name,
                       control::extent_bytes({part.shape, part.dtype}), limits::kFrameBytes);
}

NamedParts::Part parse_part(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::size_t bracket = text.find('[');
  bool sound = colon < bracket && bracket != std::string_view::npos && text.ends_with(']');
  NamedParts::Part part;
  if (sound) {
    part = {.name = std::string(text.substr(0, colon)),
            .dtype = control::dtype_named(text.substr(colon + 1, bracket - colon - 1))};
    std::string_view lengths = text.substr(bracket + 1, text.size() - bracket - 2);
    part.varies = lengths.starts_with(kUpTo);
    lengths.remove_prefix(part.varies ? kUpTo.size() : 0);
    for (const std::string& length : engine::split_list(lengths))
      sound = engine::parse_whole(length, part.shape.emplace_back()) && sound;
  }
  if (!sound) engine::fail(ErrorCode::invalid_argument, "{} does not describe a part", engine::quote(text));
  return part;
}

}  // namespace

NamedParts::NamedParts(std::vector<Part> parts) : parts_(std::move(parts)), offsets_(parts_.size()) {
  if (parts_.empty()) engine::fail(ErrorCode::invalid_argument, "a frame needs at least one part");
  control::check_limit("the number of parts", parts_.size(), kMaxParts);
  std::set<std::string_view> names;
  std::optional<std::size_t> varying;
  for (std::size_t place = 0; place < parts_.size(); ++place) {
    const Part& part = parts_[place];
    check_part(part);
    if (!names.insert(part.name).second)
      engine::fail(ErrorCode::invalid_argument, "two parts are named {}", part.name);
    if (part.varies && varying) {
      engine::fail(
          ErrorCode::invalid_argument,
          "the parts {} and {} both vary, and only one can; make them one, or give one a part for its length",
          parts_[*varying].name, part.name);
    }
    if (part.varies) {
      varying = place;
    } else {
      offsets_[place] = round_up(fixed_bytes_, kPartAlignment);
      fixed_bytes_ = offsets_[place] + control::extent_bytes({part.shape, part.dtype});
    }
  }
  if (varying) {
    const Part& part = parts_[*varying];
    fixed_bytes_ = offsets_[*varying] = round_up(fixed_bytes_, kPartAlignment);
    most_rows_ = part.shape.front();
    row_bytes_ = control::extent_bytes({part.shape, part.dtype}) / most_rows_;
  }
  control::check_limit("the frame size in bytes", frame_bytes(most_rows_), limits::kFrameBytes);
}

NamedParts NamedParts::of(const Description& description) {
  const auto listed = description.attributes.find(kParts);
  if (description.format != kParts || listed == description.attributes.end())
    engine::fail(ErrorCode::invalid_argument, "frames of {} have no named parts", to_string(description));
  std::vector<Part> parts;
  for (std::string_view rest = listed->second; !rest.empty();) {
    const std::size_t end = std::min(rest.find(';'), rest.size());
    parts.push_back(parse_part(rest.substr(0, end)));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return NamedParts(std::move(parts));
}

PublisherOptions NamedParts::describe(PublisherOptions options) const {
  if (!options.shape.empty() || options.dtype != DType::u8 || !options.strides.empty() ||
      !options.format.empty() || options.frame_bytes != 0 || options.attributes.contains(kParts)) {
    engine::fail(
        ErrorCode::invalid_argument,
        "frames of named parts take no shape, type, strides, format or size, and no attribute named parts");
  }
  std::string& listed = options.attributes[kParts];
  for (const Part& part : parts_) {
    listed += fmt::format("{}{}:{}[{}{}]", listed.empty() ? "" : ";", part.name, to_string(part.dtype),
                          part.varies ? kUpTo : "", fmt::join(part.shape, ","));
  }
  options.format = kParts;
  options.frame_bytes = frame_bytes(most_rows_);
  return options;
}

std::size_t NamedParts::frame_bytes(std::size_t rows) const {
  control::check_limit("the length of the part that varies", rows, most_rows_);
  return fixed_bytes_ + rows * row_bytes_;
}

std::size_t NamedParts::place_of(std::string_view name) const {
  const auto found = std::ranges::find(parts_, name, &Part::name);
  if (found != parts_.end()) return static_cast<std::size_t>(found - parts_.begin());
  std::string names;
  for (const Part& part : parts_) names.append(names.empty() ? "" : ", ").append(part.name);
  engine::fail(ErrorCode::invalid_argument, "there is no part {}; there are {}", engine::quote(name), names);
}

std::size_t NamedParts::offset(std::string_view name) const {
  return offsets_[place_of(name)];
}

std::vector<std::size_t> NamedParts::shape(std::string_view name, std::size_t bytes) const {
  const Part& part = parts_[place_of(name)];
  const std::size_t rows = row_bytes_ == 0 || bytes < fixed_bytes_ ? 0 : (bytes - fixed_bytes_) / row_bytes_;
  if (rows > most_rows_ || bytes != frame_bytes(rows))
    engine::fail(ErrorCode::invalid_argument, "a frame of {} B does not hold its stream's parts whole",
                 bytes);
  std::vector<std::size_t> lengths = part.shape;
  if (part.varies) lengths.front() = rows;
  return lengths;
}

NamedParts::View NamedParts::in(const Frame& frame, std::string_view name) const {
  const DType dtype = parts_[place_of(name)].dtype;
  std::vector<std::size_t> lengths = shape(name, frame.size());
  const std::size_t bytes = control::extent_bytes({lengths, dtype});
  return {frame.as<std::byte>() + offset(name), std::move(lengths), dtype, bytes};
}

}  // namespace framecast
