#pragma once

// The header of NumPy's .npy format, versions 1 to 3.

#include <functional>
#include <string>

#include "engine/basics.hpp"
#include "framecast/core/description.hpp"

namespace framecast::files {

/// The stream's attribute that lists a structured array's fields.
inline constexpr std::string_view kFieldsAttribute = "numpy.descr";

struct NpyHeader {
  std::vector<std::size_t> shape{};
  DType dtype = DType::u8;
  std::size_t item_bytes = 1;
  std::string fields{};  ///< Of a structured array, as NumPy lists them. Its records are taken as bytes.
  std::size_t swap_bytes = 0;  ///< The width of the big-endian numbers in the file, or zero.
  bool fortran_order = false;
  std::size_t data_offset = 0;
};

struct RecordField {
  std::string name;
  DType dtype;
  std::size_t offset;
  std::size_t count;
};

/// Those of a record's fields that are little-endian numbers. None, unless the record has `bytes`.
std::vector<RecordField> number_fields(std::string_view fields, std::size_t bytes);

/// As people name a type: "uint16", or "u16". Throws.
DType dtype_spelled(std::string_view name);

/// What `numpy.dtype` takes for it. A type that NumPy lacks is given as `write_npy_header` stores it.
std::string numpy_name(DType dtype);

/// `read` fills what it can of a span and returns the count. Throws with the cause, but not the file's name.
NpyHeader read_npy_header(const std::function<std::size_t(Bytes)>& read);

/// As NumPy writes it. Its length does not depend on `frames`, so it can be rewritten as a file grows.
/// Types that NumPy lacks become their parts, along a last axis of 2, or raw 2-byte items for bf16.
/// Bytes along the last axis become records, if `fields` lists ones of that size. A peer may have written it.
std::string write_npy_header(std::size_t frames, std::vector<std::size_t> frame_shape, DType dtype,
                             std::string_view fields = {});

}  // namespace framecast::files
