#pragma once

// Elements of any type as numbers to show.

#include <complex>
#include <string>

#include "engine/basics.hpp"
#include "framecast/core/description.hpp"

namespace framecast::images {

bool is_complex(DType dtype);

/// Of a complex element, its magnitude.
void load_levels(DType dtype, const std::byte* elements, std::span<float> levels);
/// Raises each level to its element's, if that is higher. Not a number counts as lowest.
void raise_levels(DType dtype, const std::byte* elements, std::span<float> levels);
std::complex<float> load_complex(DType dtype, const std::byte* element);
/// With every digit that it has.
std::string element_text(DType dtype, const std::byte* element);

}  // namespace framecast::images
