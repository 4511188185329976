#include "files/tiff/library.hpp"

#include <dlfcn.h>

#include <array>
#include <utility>

#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::files::tiff {
namespace {

std::string& complaint() {
  static std::string first;
  return first;
}

[[gnu::format(printf, 2, 0)]] void complain(const char* /*where*/, const char* format, va_list values) {
  std::array<char, 300> text{};
  std::vsnprintf(text.data(), text.size(), format, values);
  if (complaint().empty()) complaint() = engine::printable(text.data());
}

void* load() {
  void* library = dlopen("libtiff.so.6", RTLD_NOW);
  if (library == nullptr)
    engine::fail(ErrorCode::unavailable, "TIFF needs libtiff 4.5 or later; install libtiff6");
  using SetHandler = decltype(&TIFFSetErrorHandler);
  reinterpret_cast<SetHandler>(dlsym(library, "TIFFSetErrorHandler"))(complain);
  reinterpret_cast<SetHandler>(dlsym(library, "TIFFSetWarningHandler"))(nullptr);
  return library;
}

}  // namespace

void* find_function(const char* name) {
  static void* const library = load();
  return dlsym(library, name);
}

std::string take_complaint() {
  return std::exchange(complaint(), "");
}

std::optional<SampleType> sample_type_of(DType dtype) {
  const auto bits = static_cast<std::uint16_t>(8 * element_bytes(dtype));
  if (dtype <= DType::u64 || dtype == DType::boolean) return SampleType{SAMPLEFORMAT_UINT, bits};
  if (dtype <= DType::i64) return SampleType{SAMPLEFORMAT_INT, bits};
  if (dtype <= DType::f64 && dtype != DType::bf16) return SampleType{SAMPLEFORMAT_IEEEFP, bits};
  if (dtype == DType::cf32 || dtype == DType::cf64) return SampleType{SAMPLEFORMAT_COMPLEXIEEEFP, bits};
  return std::nullopt;
}

std::optional<DType> dtype_of(SampleType type) {
  for (auto code = 0; code <= static_cast<int>(DType::cf64); ++code) {
    if (sample_type_of(static_cast<DType>(code)) == type) return static_cast<DType>(code);
  }
  return std::nullopt;
}

}  // namespace framecast::files::tiff
