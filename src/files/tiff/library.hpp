#pragma once

// libtiff, which is loaded when first needed. It is the host's own, as some of its codecs' licences do not
// let a package carry it.

#include <tiffio.h>

#include <memory>
#include <optional>
#include <string>

#include "framecast/core/description.hpp"

namespace framecast::files::tiff {

/// Throws, with what to install, if the library is absent.
void* find_function(const char* name);

/// Calls one of its functions: FRAMECAST_TIFF(TIFFClose)(file).
#define FRAMECAST_TIFF(name)                                                                           \
  ([] {                                                                                                \
    static const auto function = reinterpret_cast<decltype(&name)>(/* NOLINT */ find_function(#name)); \
    return function;                                                                                   \
  }())

/// The library's first complaint since the last call, or empty.
std::string take_complaint();

struct Closer {
  void operator()(TIFF* file) const { FRAMECAST_TIFF(TIFFClose)(file); }
};
using File = std::unique_ptr<TIFF, Closer>;

struct SampleType {
  std::uint16_t format;
  std::uint16_t bits;

  bool operator==(const SampleType&) const = default;
};

std::optional<SampleType> sample_type_of(DType dtype);
std::optional<DType> dtype_of(SampleType type);

}  // namespace framecast::files::tiff
