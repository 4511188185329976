#include "files/assembly/layout.hpp"

#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <filesystem>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/text.hpp"
#include "files/assembly/packet_format.hpp"
#include "files/npy.hpp"

namespace framecast::files {
namespace {

// The header is slsDetectorPackage's `sls_detector_header`, version 2. The source is its `modId`.
constexpr std::string_view kJungfrau = R"(
frame = { offset = 0, bytes = 8 }
packet = { offset = 12, bytes = 4 }
source = { offset = 32, bytes = 2 }
payload = { offset = 48, bytes = 8192 }
packets = 128
shape = [512, 1024]
dtype = "u16"
)";

/// One table of a layout's file. What it refuses is named with its line.
class LayoutTable {
 public:
  LayoutTable(const toml::table& table, std::string file, std::string prefix = "")
      : table_(table), file_(std::move(file)), prefix_(std::move(prefix)) {}

  [[noreturn]] void refuse(std::string_view key, std::string_view why) const {
    const toml::node* node = table_.get(key);
    engine::fail(ErrorCode::invalid_argument, "{}:{}: {}{} {}", file_,
                 (node != nullptr ? node->source() : table_.source()).begin.line, prefix_,
                 engine::printable(key), why);
  }

  void allow_only(const std::vector<std::string_view>& keys) const {
    for (const auto& entry : table_) {
      if (std::ranges::count(keys, entry.first.str()) == 0)
        refuse(entry.first.str(), fmt::format("is not known here; use {}", fmt::join(keys, ", ")));
    }
  }

  [[nodiscard]] bool has(std::string_view key) const { return table_.contains(key); }

  [[nodiscard]] std::size_t number(std::string_view key, std::size_t least, std::size_t most,
                                   std::optional<std::size_t> usual = std::nullopt) const {
    if (!has(key) && usual) return *usual;
    const std::optional<std::int64_t> value = table_[key].value_exact<std::int64_t>();
    if (!value || std::cmp_less(*value, least) || std::cmp_greater(*value, most))
      refuse(key, fmt::format("must be a whole number from {} to {}", least, most));
    return static_cast<std::size_t>(*value);
  }

  [[nodiscard]] std::string text(std::string_view key, const std::string& usual) const {
    const std::optional<std::string> value = table_[key].value_exact<std::string>();
    if (has(key) && !value) refuse(key, "must be text, in quotation marks");
    return value.value_or(usual);
  }

  /// Whether it is the second of two words. The first is the default.
  [[nodiscard]] bool chooses(std::string_view key, const std::string& usual, const std::string& other) const {
    const std::string word = text(key, usual);
    if (word != usual && word != other) refuse(key, fmt::format(R"(must be "{}" or "{}")", usual, other));
    return word == other;
  }

  [[nodiscard]] std::vector<std::size_t> lengths(std::string_view key) const {
    constexpr std::string_view kWanted = "must be a list of whole numbers above zero, such as [512, 1024]";
    if (!has(key)) return {};
    const toml::array* list = table_[key].as_array();
    if (list == nullptr || list->empty()) refuse(key, kWanted);
    std::vector<std::size_t> found;
    for (const toml::node& item : *list) {
      const std::int64_t length = item.value_exact<std::int64_t>().value_or(0);
      if (length <= 0) refuse(key, kWanted);
      found.push_back(static_cast<std::size_t>(length));
    }
    return found;
  }

  [[nodiscard]] LayoutTable inner(std::string_view key, std::string_view example) const {
    const toml::table* table = table_[key].as_table();
    if (table == nullptr) refuse(key, fmt::format("must be given, as in {} = {}", key, example));
    return {*table, file_, std::string(key) + "."};
  }

 private:
  const toml::table& table_;
  std::string file_;
  std::string prefix_;
};

// `extras` are the keys that only this field has.
Layout::Field read_field(const LayoutTable& root, std::string_view key, Layout::Protocol protocol,
                         std::vector<std::string_view> extras) {
  const bool spead = protocol == Layout::Protocol::spead;
  const LayoutTable table = root.inner(key, spead ? "{ item = 0x1600 }" : "{ offset = 0, bytes = 4 }");
  Layout::Field field;
  if (spead) {
    extras.insert(extras.begin(), "item");
    table.allow_only(extras);
    field.item = table.number("item", 1, INT64_MAX, key == "frame" ? std::optional(1) : std::nullopt);
  } else {
    extras.insert(extras.begin(), {"offset", "bytes", "shift", "bits"});
    table.allow_only(extras);
    field.bytes = table.number("bytes", 1, 8);
    field.offset = table.number("offset", 0, kMaxDatagramBytes - field.bytes);
    field.shift = static_cast<unsigned>(table.number("shift", 0, 8 * field.bytes - 1, 0));
    const std::size_t left = 8 * field.bytes - field.shift;
    field.bits = static_cast<unsigned>(table.number("bits", 1, left, left));
  }
  field.first = table.number("first", 0, INT64_MAX, 0);
  field.step = table.number("step", 1, std::size_t{1} << 31U, 1);
  return field;
}

void read_numbered(const LayoutTable& root, Layout& layout) {
  root.allow_only(
      {"protocol", "byte_order", "frame", "packet", "source", "payload", "packets", "shape", "dtype"});
  layout.big_endian = root.chooses("byte_order", "little", "big");
  const LayoutTable payload = root.inner("payload", "{ offset = 16, bytes = 8192 }");
  payload.allow_only({"offset", "bytes"});
  layout.payload_offset = payload.number("offset", 0, kMaxDatagramBytes - 1);
  layout.payload_bytes = payload.number("bytes", 1, kMaxDatagramBytes - layout.payload_offset);
  layout.frame = read_field(root, "frame", layout.protocol, {"step"});
  if (root.has("packet") || root.number("packets", 1, SIZE_MAX, 1) > 1) {
    const Layout::Field packet = read_field(root, "packet", layout.protocol, {"first", "step"});
    layout.packets = root.number("packets", 1, limits::kFrameBytes / layout.payload_bytes);
    const std::uint64_t last = packet.first + (layout.packets - 1) * packet.step;
    if (std::cmp_greater(std::bit_width(last), packet.bits))
      root.refuse("packet", fmt::format("has {} bits, too few for the last packet's {}", packet.bits, last));
    layout.packet = packet;
  }
}

Layout parse_layout(std::string_view text, const std::string& file) try {
  const toml::table parsed = toml::parse(text);
  const LayoutTable root(parsed, file);
  Layout layout;
  if (root.chooses("protocol", "numbered", "spead")) {
    layout.protocol = Layout::Protocol::spead;
    root.allow_only({"protocol", "frame", "source", "shape", "dtype"});
    if (root.has("frame")) layout.frame = read_field(root, "frame", layout.protocol, {"step"});
  } else {
    read_numbered(root, layout);
  }
  if (root.has("source")) layout.source = read_field(root, "source", layout.protocol, {});
  layout.shape = root.lengths("shape");
  const std::string dtype = root.text("dtype", "u8");
  try {
    layout.dtype = dtype_spelled(dtype);
  } catch (const Error& error) {
    root.refuse("dtype", fmt::format("is wrong: {}", error.what()));
  }
  if (layout.protocol == Layout::Protocol::spead) return layout;

  const std::size_t bytes = layout.packets * layout.payload_bytes;
  if (layout.shape.empty()) layout.shape = {bytes / element_bytes(layout.dtype)};
  if (const std::size_t extent = control::extent_bytes({layout.shape, layout.dtype}); extent != bytes) {
    root.refuse(root.has("shape") ? "shape" : "dtype",
                fmt::format("gives a frame {} B, but {} packets of {} B hold {}", extent, layout.packets,
                            layout.payload_bytes, bytes));
  }
  return layout;
} catch (const toml::parse_error& error) {
  engine::fail(ErrorCode::invalid_argument, "{}:{}: this is not TOML: {}", file, error.source().begin.line,
               engine::printable(error.description()));
}

}  // namespace

Layout load_layout(const std::string& name) {
  if (name == "jungfrau") return parse_layout(kJungfrau, name);
  if (name == "spead") return {.protocol = Layout::Protocol::spead};
  if (name == "vdif") return {.protocol = Layout::Protocol::vdif};
  if (std::error_code unknown; !std::filesystem::exists(name, unknown)) {
    engine::fail(ErrorCode::invalid_argument, "{} is not jungfrau, spead, vdif or a layout's file",
                 engine::quote(name));
  }
  return parse_layout(engine::read_text(name), engine::printable(name));
}

}  // namespace framecast::files
