#include "files/hdf5/library.hpp"

#include <algorithm>
#include <vector>

#include "engine/text.hpp"
#include "files/hdf5/filters.hpp"

namespace framecast::files::hdf5 {
namespace {

Id float16_type(std::size_t exponent_bits) {
  Id type(H5Tcopy(H5T_IEEE_F32LE));
  checked(H5Tset_fields(type, 15, 15 - exponent_bits, exponent_bits, 0, 15 - exponent_bits));
  checked(H5Tset_size(type, 2));
  checked(H5Tset_ebias(type, (std::size_t{1} << (exponent_bits - 1)) - 1));
  return type;
}

Id complex_type(DType of_part) {
  const Id part = type_of(of_part);
  Id type(H5Tcreate(H5T_COMPOUND, 2 * element_bytes(of_part)));
  checked(H5Tinsert(type, "r", 0, part));
  checked(H5Tinsert(type, "i", element_bytes(of_part), part));
  return type;
}

Id boolean_type() {
  Id type(H5Tenum_create(H5T_STD_I8LE));
  for (const std::uint8_t value : {std::uint8_t{0}, std::uint8_t{1}})
    checked(H5Tenum_insert(type, value == 0 ? "FALSE" : "TRUE", &value));
  return type;
}

}  // namespace

void start_library() {
  H5dont_atexit();  // It would try to write files whose writing has failed.
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  H5PLset_loading_state(0);  // A plugin would bring another copy of the library.
  register_filters();
}

void fail_in_library() {
  std::string cause;
  H5Ewalk2(
      H5E_DEFAULT, H5E_WALK_UPWARD,
      [](unsigned depth, const H5E_error2_t* error, void* text) {
        if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
        return 0;
      },
      &cause);
  // A failed system call is told with a dozen facts, of which one matters.
  if (const std::size_t at = cause.find("error message = '"); at != std::string::npos) {
    cause.erase(0, cause.find('\'', at) + 1);
    cause.resize(std::min(cause.find('\''), cause.size()));
  }
  throw LibraryError(ErrorCode::system, engine::printable(engine::shorten(cause, 300)));
}

// A file that is being written, or whose writer was killed, opens only in the second way.
Id open_file(const std::string& path) {
  const Id access(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_file_locking(access, false, true));
  try {
    return Id(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access));
  } catch (const Error& error) {
    if (std::string_view(error.what()).find("open for write") == std::string_view::npos) throw;
  }
  return Id(H5Fopen(path.c_str(), H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, access));
}

std::vector<hsize_t> chunk_of(hid_t creation) {
  std::vector<hsize_t> chunk(H5S_MAX_RANK);
  const bool chunked = H5Pget_layout(creation) == H5D_CHUNKED;
  chunk.resize(chunked ? static_cast<std::size_t>(checked(H5Pget_chunk(creation, H5S_MAX_RANK, chunk.data())))
                       : 0);
  return chunk;
}

Id type_of(DType dtype) {
  const auto copy = [](hid_t type) { return Id(H5Tcopy(type)); };
  switch (dtype) {
    case DType::u8: return copy(H5T_STD_U8LE);
    case DType::u16: return copy(H5T_STD_U16LE);
    case DType::u32: return copy(H5T_STD_U32LE);
    case DType::u64: return copy(H5T_STD_U64LE);
    case DType::i8: return copy(H5T_STD_I8LE);
    case DType::i16: return copy(H5T_STD_I16LE);
    case DType::i32: return copy(H5T_STD_I32LE);
    case DType::i64: return copy(H5T_STD_I64LE);
    case DType::f16: return float16_type(5);
    case DType::bf16: return float16_type(8);
    case DType::f32: return copy(H5T_IEEE_F32LE);
    case DType::f64: return copy(H5T_IEEE_F64LE);
    case DType::f128: return copy(H5T_NATIVE_LDOUBLE);
    case DType::ci8: return complex_type(DType::i8);
    case DType::ci16: return complex_type(DType::i16);
    case DType::ci32: return complex_type(DType::i32);
    case DType::cf16: return complex_type(DType::f16);
    case DType::cf32: return complex_type(DType::f32);
    case DType::cf64: return complex_type(DType::f64);
    case DType::cf128: return complex_type(DType::f128);
    case DType::boolean: break;
  }
  return boolean_type();
}

std::optional<DType> dtype_of(hid_t type) {
  const Id little(H5Tcopy(type));
  if (H5Tget_class(type) != H5T_ENUM) H5Tset_order(little, H5T_ORDER_LE);
  if (H5Tget_class(type) == H5T_INTEGER) {  // Of fewer bits than it takes, as after the n-bit filter.
    H5Tset_offset(little, 0);
    H5Tset_precision(little, 8 * H5Tget_size(type));
  }
  for (auto code = 0; code <= static_cast<int>(DType::cf128); ++code) {
    if (H5Tequal(little, type_of(static_cast<DType>(code))) > 0) return static_cast<DType>(code);
  }
  return std::nullopt;
}

Id text_type() {
  Id type(H5Tcopy(H5T_C_S1));
  checked(H5Tset_size(type, H5T_VARIABLE));
  checked(H5Tset_cset(type, H5T_CSET_UTF8));
  return type;
}

std::string text_attribute(hid_t object, const char* name) {
  if (H5Aexists(object, name) <= 0) return "";
  const Id attribute(H5Aopen(object, name, H5P_DEFAULT));
  const Id type(H5Aget_type(attribute));
  if (H5Tget_class(type) != H5T_STRING || H5Sget_simple_extent_npoints(Id(H5Aget_space(attribute))) != 1)
    return "";
  if (H5Tis_variable_str(type) <= 0) {
    std::vector<char> letters(H5Tget_size(type) + 1);
    checked(H5Aread(attribute, type, letters.data()));
    return letters.data();
  }
  char* letters = nullptr;
  checked(H5Aread(attribute, type, static_cast<void*>(&letters)));
  std::string text = letters != nullptr ? letters : "";
  H5free_memory(letters);
  return text;
}

}  // namespace framecast::files::hdf5
