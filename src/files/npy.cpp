#include "files/npy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "files/python_literal.hpp"

namespace framecast::files {
namespace {

using engine::fail;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kMaxHeaderBytes = 1U << 20U;

struct NumpyType {
  DType dtype;
  std::string_view code;
  std::string_view name;
  bool as_parts = false;
};

// Reading takes the first entry with a code.
constexpr std::array<NumpyType, 21> kTypes{{
    {DType::u8, "u1", "uint8"},
    {DType::u16, "u2", "uint16"},
    {DType::u32, "u4", "uint32"},
    {DType::u64, "u8", "uint64"},
    {DType::i8, "i1", "int8"},
    {DType::i16, "i2", "int16"},
    {DType::i32, "i4", "int32"},
    {DType::i64, "i8", "int64"},
    {DType::f16, "f2", "float16"},
    {DType::f32, "f4", "float32"},
    {DType::f64, "f8", "float64"},
    {DType::cf32, "c8", "complex64"},
    {DType::cf64, "c16", "complex128"},
    {DType::boolean, "b1", "bool"},
    {DType::bf16, "V2", "V2"},
    {DType::ci8, "i1", "int8", true},
    {DType::ci16, "i2", "int16", true},
    {DType::ci32, "i4", "int32", true},
    {DType::cf16, "f2", "float16", true},
    {DType::f128, "f16", "longdouble"},
    {DType::cf128, "c32", "clongdouble"},
}};

[[noreturn]] void damaged(std::string_view what) {
  fail(ErrorCode::invalid_argument, "its .npy header is damaged: {}", what);
}

std::string read_exactly(const std::function<std::size_t(Bytes)>& read, std::size_t bytes) {
  std::string text(bytes, '\0');
  if (read(std::as_writable_bytes(std::span(text))) < bytes) {
    fail(ErrorCode::invalid_argument,
         "it is truncated: it ends inside its .npy header; copy or save it again");
  }
  return text;
}

std::string from_latin1(std::string_view text) {
  std::string utf8;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code >= 0x80) utf8 += static_cast<char>(0xc0U | code >> 6U);
    utf8 += static_cast<char>(code & (code >= 0x80 ? 0xbfU : 0xffU));
  }
  return utf8;
}

const PythonLiteral& entry_of(const PythonLiteral& dict, std::string_view key) {
  for (std::size_t at = 0; at + 1 < dict.items.size(); at += 2) {
    if (dict.items[at].string() == key) return dict.items[at + 1];
  }
  damaged(fmt::format("it has no {}", key));
}

std::vector<std::size_t> parse_shape(const PythonLiteral& tuple) {
  if (!tuple.text.starts_with('(')) damaged("a shape is not a list of sizes");
  std::vector<std::size_t> shape;
  for (const PythonLiteral& item : tuple.items) {
    const std::string_view digits = item.text.substr(0, item.text.find('L'));  // Python 2 wrote these.
    if (!engine::parse_whole(digits, shape.emplace_back())) damaged("a shape is not a list of sizes");
  }
  return shape;
}

/// Without its byte order.
std::string_view code_of(const PythonLiteral& type) {
  std::string_view code = type.string();
  code.remove_prefix(std::min(code.find_first_not_of("<>|="), code.size()));
  if (code.starts_with('O')) {
    fail(ErrorCode::invalid_argument,
         "it holds an object array; convert it to integers, floats or complex numbers with astype");
  }
  return code;
}

// A structure is a list of (name, type) or (name, type, shape), in which padding has fields of its own.
std::size_t bytes_of(const PythonLiteral& type) {
  std::size_t bytes = 0;
  if (type.is_string()) {
    const std::string_view code = code_of(type);
    if (code.empty() || !engine::parse_whole(code.substr(1, code.find('[') - 1), bytes))
      damaged("a field has no size");
    return control::extent_bytes({.shape = {bytes, code.starts_with('U') ? sizeof(char32_t) : 1}});
  }
  for (const PythonLiteral& field : type.items) {
    if (field.items.size() < 2) damaged("a field has no type");
    std::vector<std::size_t> shape =
        field.items.size() > 2 ? parse_shape(field.items[2]) : std::vector<std::size_t>();
    shape.push_back(bytes_of(field.items[1]));
    bytes += std::min(control::extent_bytes({.shape = shape}), SIZE_MAX - bytes);
  }
  return bytes;
}

void parse_type(const PythonLiteral& descr, NpyHeader& header) {
  if (descr.text.starts_with('[')) {
    header.fields = descr.text;
    header.item_bytes = bytes_of(descr);
    return;
  }
  const std::string_view code = code_of(descr);
  const auto* type = std::ranges::find(kTypes, code, &NumpyType::code);
  if (type == kTypes.end() || type->dtype == DType::bf16) {
    fail(ErrorCode::invalid_argument,
         "it holds elements of type {}; convert it to integers, floats or complex numbers with astype",
         engine::quote(descr.string()));
  }
  header.dtype = type->dtype;
  header.item_bytes = element_bytes(type->dtype);
  if (descr.string().starts_with('>'))
    header.swap_bytes = header.item_bytes / (code.starts_with('c') ? 2 : 1);
}

// Zero unless the text is a list of fields, and no more. Objects, which a reader would unpickle, are none.
std::size_t record_bytes(std::string_view fields) try {
  constexpr std::size_t kLongest = 60'000;  // For a header of version 1.
  const bool plain = std::ranges::all_of(fields, [](char letter) { return letter >= ' ' && letter <= '~'; });
  if (!plain || !fields.starts_with('[') || fields.size() > kLongest) return 0;
  const std::optional<PythonLiteral> type = PythonLiteral::parse(fields);
  return type && fields.empty() ? bytes_of(*type) : 0;
} catch (const Error&) {
  return 0;
}

}  // namespace

std::vector<RecordField> number_fields(std::string_view fields, std::size_t bytes) {
  std::vector<RecordField> found;
  const std::optional<PythonLiteral> list =
      record_bytes(fields) == bytes ? PythonLiteral::parse(fields) : std::nullopt;
  if (!list) return found;
  std::size_t offset = 0;
  for (const PythonLiteral& field : list->items) {
    const PythonLiteral& spelled = field.items[1];
    const std::size_t size = bytes_of({"[]", {field}});
    const auto* type = std::ranges::find(kTypes, code_of(spelled), &NumpyType::code);
    if (type != kTypes.end() && !spelled.string().starts_with('>'))
      found.push_back(
          {std::string(field.items[0].string()), type->dtype, offset, size / element_bytes(type->dtype)});
    offset += size;
  }
  return found;
}

DType dtype_spelled(std::string_view name) {
  const auto* type = std::ranges::find(kTypes, name, &NumpyType::name);
  return type != kTypes.end() ? type->dtype : control::dtype_named(name);
}

std::string numpy_name(DType dtype) {
  const NumpyType& type = *std::ranges::find(kTypes, dtype, &NumpyType::dtype);
  return (type.as_parts ? "(2,)" : "") + std::string(type.name);
}

NpyHeader read_npy_header(const std::function<std::size_t(Bytes)>& read) {
  std::string magic(kMagic.size(), '\0');
  magic.resize(read(std::as_writable_bytes(std::span(magic))));
  if (magic.empty()) fail(ErrorCode::invalid_argument, "it is empty");
  if (!kMagic.starts_with(magic)) {
    fail(ErrorCode::invalid_argument,
         "it is not a NumPy .npy file, an HDF5 or TIFF file, or a capture; for raw records, give "
         "--frame-bytes and "
         "a name that does not end in .npy");
  }
  const unsigned version = static_cast<unsigned char>(read_exactly(read, 2).front());
  if (version < 1 || version > 3) fail(ErrorCode::invalid_argument, ".npy version {} is not known", version);
  const std::string length_field = read_exactly(read, version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  length_field.copy(reinterpret_cast<char*>(&length), length_field.size());
  if (length > kMaxHeaderBytes) damaged(fmt::format("it claims to be {} B long", length));

  const std::string stored = read_exactly(read, length);
  const std::string text = version < 3 ? from_latin1(stored) : stored;
  std::string_view rest = text;
  const std::optional<PythonLiteral> dict = PythonLiteral::parse(rest);
  if (!dict) damaged("it is not a Python dict");
  NpyHeader header{.shape = parse_shape(entry_of(*dict, "shape"))};
  parse_type(entry_of(*dict, "descr"), header);
  const std::string_view order = entry_of(*dict, "fortran_order").text;
  if (order != "True" && order != "False") damaged("its fortran_order is neither True nor False");
  header.fortran_order = order == "True";
  header.data_offset = kMagic.size() + 2 + length_field.size() + length;
  return header;
}

std::string write_npy_header(std::size_t frames, std::vector<std::size_t> frame_shape, DType dtype,
                             std::string_view fields) {
  constexpr std::size_t kCountDigits = 21;
  constexpr std::size_t kAlignment = 64;
  const NumpyType& type = *std::ranges::find(kTypes, dtype, &NumpyType::dtype);
  if (type.as_parts) frame_shape.push_back(2);
  const bool unordered = type.code.ends_with('1') || type.code.starts_with('V');
  std::string descr = fmt::format("'{}{}'", unordered ? '|' : '<', type.code);
  if (const std::size_t bytes = record_bytes(fields);
      bytes > 0 && dtype == DType::u8 && !frame_shape.empty() && frame_shape.back() == bytes) {
    descr = fields;
    frame_shape.pop_back();
  }
  const std::string count = std::to_string(frames);
  std::string dict = fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': ({},{}{}), }}", descr,
                                 count, frame_shape.empty() ? "" : " ", fmt::join(frame_shape, ", "));
  dict.append(kCountDigits - count.size(), ' ');
  const std::size_t lead = kMagic.size() + 4;
  dict.append(kAlignment - (lead + dict.size() + 1) % kAlignment, ' ') += '\n';
  return std::string(kMagic) + '\1' + '\0' + static_cast<char>(dict.size() % 256) +
         static_cast<char>(dict.size() / 256) + dict;
}

}  // namespace framecast::files
