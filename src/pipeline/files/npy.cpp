#include "pipeline/files/npy.hpp"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "engine/fail.hpp"

namespace framecast::pipeline {
namespace {

using engine::fail;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kMostHeaderBytes = 1U << 20U;

struct NumpyType {
  DType dtype;
  std::string_view code;
  bool as_parts = false;
};

// Reading takes the first entry with a code.
constexpr std::array<NumpyType, 21> kTypes{{
    {DType::u8, "u1"},         {DType::u16, "u2"},        {DType::u32, "u4"},        {DType::u64, "u8"},
    {DType::i8, "i1"},         {DType::i16, "i2"},        {DType::i32, "i4"},        {DType::i64, "i8"},
    {DType::f16, "f2"},        {DType::f32, "f4"},        {DType::f64, "f8"},        {DType::cf32, "c8"},
    {DType::cf64, "c16"},      {DType::boolean, "b1"},    {DType::bf16, "V2"},       {DType::ci8, "i1", true},
    {DType::ci16, "i2", true}, {DType::ci32, "i4", true}, {DType::cf16, "f2", true}, {DType::f128, "f16"},
    {DType::cf128, "c32"},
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

// The header is a Python dict with three keys. Returns it from just after one key, and then after `opening`.
std::string_view after(std::string_view dict, std::string_view key, std::string_view opening = "") {
  const std::string marker = fmt::format("'{}':{}", key, opening);
  const std::size_t found = dict.find(marker);
  if (found == std::string_view::npos) damaged(fmt::format("it has no valid {}", key));
  return dict.substr(found + marker.size());
}

void parse_type(std::string_view dict, NpyHeader& header) {
  if (after(dict, "descr").starts_with('[')) {
    fail(ErrorCode::invalid_argument, "it holds a structured array; save one field, or a view as uint8");
  }
  std::string_view code = after(dict, "descr", "'");
  code = code.substr(0, code.find('\''));
  const std::string_view whole = code;
  code.remove_prefix(std::min(code.find_first_not_of("<>|="), code.size()));
  const auto* type = std::ranges::find(kTypes, code, &NumpyType::code);
  if (type == kTypes.end() || type->dtype == DType::bf16) {
    fail(ErrorCode::invalid_argument,
         "it holds {}; convert it to integers, floats or complex numbers with astype",
         code.starts_with('O') ? "an object array" : "elements of type " + engine::quote(whole));
  }
  header.dtype = type->dtype;
  if (whole.starts_with('>'))
    header.swap_bytes = element_bytes(type->dtype) / (code.starts_with('c') ? 2 : 1);
}

std::vector<std::size_t> parse_shape(std::string_view rest) {
  std::vector<std::size_t> shape;
  while (!rest.starts_with(')')) {
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), shape.emplace_back());
    if (error != std::errc()) damaged("its shape is not a list of sizes");
    rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
    if (rest.starts_with('L')) rest.remove_prefix(1);  // Python 2 wrote these.
    if (rest.starts_with(',')) rest.remove_prefix(1);
  }
  return shape;
}

}  // namespace

bool has_npy_suffix(const std::string& path) {
  return path.size() >= 4 && strcasecmp(&path[path.size() - 4], ".npy") == 0;
}

NpyHeader read_npy_header(const std::function<std::size_t(Bytes)>& read) {
  std::string magic(kMagic.size(), '\0');
  magic.resize(read(std::as_writable_bytes(std::span(magic))));
  if (magic.empty()) fail(ErrorCode::invalid_argument, "it is empty");
  if (magic.starts_with("PK")) {
    fail(ErrorCode::invalid_argument,
         "it is a zip or .npz archive, not a .npy file; save one array with numpy.save");
  }
  if (!kMagic.starts_with(magic)) {
    fail(ErrorCode::invalid_argument,
         "it is not a NumPy .npy file; for raw records, give --frame-bytes and a name that does not end in "
         ".npy");
  }
  const unsigned version = static_cast<unsigned char>(read_exactly(read, 2).front());
  if (version < 1 || version > 3) fail(ErrorCode::invalid_argument, ".npy version {} is not known", version);
  const std::string length_field = read_exactly(read, version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  length_field.copy(reinterpret_cast<char*>(&length), length_field.size());
  if (length > kMostHeaderBytes) damaged(fmt::format("it claims to be {} B long", length));

  std::string dict = read_exactly(read, length);
  std::erase_if(dict, [](unsigned char c) { return std::isspace(c) != 0; });
  std::ranges::replace(dict, '"', '\'');
  NpyHeader header{.shape = parse_shape(after(dict, "shape", "("))};
  parse_type(dict, header);
  header.fortran_order = after(dict, "fortran_order").starts_with("True");
  if (!header.fortran_order) after(dict, "fortran_order", "False");
  header.data_offset = kMagic.size() + 2 + length_field.size() + length;
  return header;
}

std::string write_npy_header(std::size_t frames, std::vector<std::size_t> frame_shape, DType dtype) {
  constexpr std::size_t kCountDigits = 21;
  constexpr std::size_t kAlignment = 64;
  const NumpyType& type = *std::ranges::find(kTypes, dtype, &NumpyType::dtype);
  if (type.as_parts) frame_shape.push_back(2);
  const bool unordered = type.code.ends_with('1') || type.code.starts_with('V');
  const std::string count = std::to_string(frames);
  std::string dict =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({},{}{}), }}", unordered ? '|' : '<',
                  type.code, count, frame_shape.empty() ? "" : " ", fmt::join(frame_shape, ", "));
  dict.append(kCountDigits - count.size(), ' ');
  const std::size_t lead = kMagic.size() + 4;
  dict.append(kAlignment - (lead + dict.size() + 1) % kAlignment, ' ') += '\n';
  return std::string(kMagic) + '\1' + '\0' + static_cast<char>(dict.size() % 256) +
         static_cast<char>(dict.size() / 256) + dict;
}

}  // namespace framecast::pipeline
