#include "framecast/core/description.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "control/rules.hpp"
#include "engine/fail.hpp"

namespace framecast {
namespace {

struct ElementType {
  std::string_view name;
  std::size_t bytes;
};

constexpr std::array<ElementType, 21> kElementTypes{{
    {"u8", 1},   {"u16", 2},  {"u32", 4},  {"u64", 8},   {"i8", 1},   {"i16", 2},   {"i32", 4},
    {"i64", 8},  {"f16", 2},  {"bf16", 2}, {"f32", 4},   {"f64", 8},  {"ci8", 2},   {"ci16", 4},
    {"ci32", 8}, {"cf16", 4}, {"cf32", 8}, {"cf64", 16}, {"bool", 1}, {"f128", 16}, {"cf128", 32},
}};
static_assert(kElementTypes.size() == static_cast<std::size_t>(DType::cf128) + 1);

const ElementType& element_type(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= kElementTypes.size())
    engine::fail(ErrorCode::invalid_argument, "unknown element type {}", index);
  return kElementTypes[index];
}

}  // namespace

std::size_t element_bytes(DType dtype) {
  return element_type(dtype).bytes;
}

std::string_view to_string(DType dtype) {
  return element_type(dtype).name;
}

DType control::dtype_named(std::string_view name) {
  const auto* type = std::ranges::find(kElementTypes, name, &ElementType::name);
  if (type == kElementTypes.end()) {
    std::string known;
    for (const ElementType& one : kElementTypes) known.append(known.empty() ? "" : ", ").append(one.name);
    engine::fail(ErrorCode::invalid_argument, "unknown element type {}; use one of {}", engine::quote(name),
                 known);
  }
  return static_cast<DType>(type - kElementTypes.begin());
}

std::string to_string(const Description& description) {
  std::string text(to_string(description.dtype));
  if (!description.shape.empty()) text += fmt::format("[{}]", fmt::join(description.shape, ","));
  if (!description.strides.empty()) text += fmt::format(" strides {}", fmt::join(description.strides, ","));
  if (!description.format.empty()) text += " " + engine::quote(description.format);
  text += fmt::format(", {} B", description.frame_bytes);
  if (description.control_bytes > 0) text += fmt::format(" + {} B control", description.control_bytes);
  return text;
}

}  // namespace framecast
