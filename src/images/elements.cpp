#include "images/elements.hpp"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <cstring>

namespace framecast::images {
namespace {

enum class Half : std::uint16_t {};
enum class Brain : std::uint16_t {};

float number_of(Half half) {
  const auto bits = static_cast<unsigned>(half);
  const unsigned exponent = bits >> 10U & 31U;
  const auto fraction = static_cast<float>(bits & 1023U);
  const float size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                     : exponent == 0 ? std::ldexp(fraction, -24)
                                     : std::ldexp(fraction + 1024, static_cast<int>(exponent) - 25);
  return bits >> 15U != 0 ? -size : size;
}

float number_of(Brain brain) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(brain) << 16U);
}

template <class Number>
auto number_of(Number number) {
  return +number;
}

template <class Part>
auto part_at(const std::byte* elements, std::size_t at) {
  Part part;
  std::memcpy(&part, elements + at * sizeof part, sizeof part);
  return number_of(part);
}

/// Calls `use` with a value of the type, or of a complex type's part.
template <class Use>
auto with_part(DType dtype, Use use) {
  using enum DType;
  switch (dtype) {  // NOLINTBEGIN(bugprone-branch-clone): the types differ.
    case u8:
    case boolean: return use(std::uint8_t());
    case u16: return use(std::uint16_t());
    case u32: return use(std::uint32_t());
    case u64: return use(std::uint64_t());
    case i8:
    case ci8: return use(std::int8_t());
    case i16:
    case ci16: return use(std::int16_t());
    case i32:
    case ci32: return use(std::int32_t());
    case i64: return use(std::int64_t());
    case f16:
    case cf16: return use(Half());
    case bf16: return use(Brain());
    case f32:
    case cf32: return use(float());
    case f64:
    case cf64: return use(double());
    case f128:
    case cf128: break;
  }  // NOLINTEND(bugprone-branch-clone)
  return use(0.0L);
}

template <class Merge>
void merge_levels(DType dtype, const std::byte* elements, std::span<float> levels, Merge merge) {
  const bool complex = is_complex(dtype);
  with_part(dtype, [&]<class Part>(Part) {
    const auto part = [&](std::size_t at) { return static_cast<float>(part_at<Part>(elements, at)); };
    if (complex) {
      for (std::size_t at = 0; at < levels.size(); ++at)
        levels[at] = merge(levels[at], std::hypot(part(2 * at), part(2 * at + 1)));
    } else {
      for (std::size_t at = 0; at < levels.size(); ++at) levels[at] = merge(levels[at], part(at));
    }
  });
}

}  // namespace

bool is_complex(DType dtype) {
  return (dtype >= DType::ci8 && dtype <= DType::cf64) || dtype == DType::cf128;
}

void load_levels(DType dtype, const std::byte* elements, std::span<float> levels) {
  merge_levels(dtype, elements, levels, [](float, float level) { return level; });
}

void raise_levels(DType dtype, const std::byte* elements, std::span<float> levels) {
  merge_levels(dtype, elements, levels,
               [](float before, float level) { return level > before ? level : before; });
}

std::complex<float> load_complex(DType dtype, const std::byte* element) {
  return with_part(dtype, [&]<class Part>(Part) {
    return std::complex(static_cast<float>(part_at<Part>(element, 0)),
                        is_complex(dtype) ? static_cast<float>(part_at<Part>(element, 1)) : 0.0F);
  });
}

std::string element_text(DType dtype, const std::byte* element) {
  return with_part(dtype, [&]<class Part>(Part) {
    const std::string real = fmt::to_string(part_at<Part>(element, 0));
    const std::string imaginary = is_complex(dtype) ? fmt::to_string(part_at<Part>(element, 1)) : "";
    return imaginary.empty() ? real : real + (imaginary.starts_with('-') ? "" : "+") + imaginary + "i";
  });
}

}  // namespace framecast::images
