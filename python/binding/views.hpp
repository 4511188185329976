#pragma once

#include "calls.hpp"

namespace framecast::python {

/// How a payload's bytes are seen as an array. It is made once for each layout, so that a view costs no
/// conversion.
struct ArrayForm {
  using Element = std::pair<std::uint8_t, std::uint8_t>;  // DLPack's code, and bits.

  std::vector<std::size_t> shape;
  std::vector<std::int64_t> strides;  ///< In elements.
  Element element;
  std::string format;  ///< For the buffer protocol. Empty unless it is packed, and has such a type.
  std::vector<Py_ssize_t> buffer_shape{};
  std::vector<Py_ssize_t> buffer_strides{};
  Py_ssize_t bytes = 0;
};

void bind_views(nb::module_& module);

}  // namespace framecast::python
