#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace framecast {

/// Element types, little-endian. A complex type is named by the width of each part: `ci8` is two `i8`.
/// `f128` is the `long double` of the publisher's CPU, in 16 bytes.
// clang-format off
enum class DType : std::uint8_t {
  u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64, ci8, ci16, ci32, cf16, cf32, cf64, boolean,
  f128, cf128,
};
// clang-format on

/// The size of one element.
std::size_t element_bytes(DType dtype);
std::string_view to_string(DType dtype);

/// Names and values, all UTF-8.
using Attributes = std::map<std::string, std::string>;

/// What a stream's frames hold. Framecast moves bytes, and passes the rest on for readers to interpret.
struct Description {
  std::vector<std::size_t> shape{};    ///< Empty for a scalar, or for frames with no fixed shape.
  DType dtype = DType::u8;             ///< The type of its elements.
  std::vector<std::size_t> strides{};  ///< In bytes. Empty means packed, last axis fastest.
  std::string format{};                ///< Such as "nv12" or "bslz4". Empty means plain elements.
  std::size_t frame_bytes = 0;         ///< The largest frame.
  std::size_t control_bytes = 0;       ///< The largest control block.
  Attributes attributes{};             ///< The publisher's text for subscribers.

  bool operator==(const Description&) const = default;
};

/// One line for people, such as `f32[2,640], 5120 B`. Leaves out the attributes.
std::string to_string(const Description& description);

}  // namespace framecast
