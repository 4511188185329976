#pragma once

// What reading and writing share of libhdf5.

#include <hdf5.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "framecast/core/description.hpp"
#include "framecast/core/error.hpp"

namespace framecast::files::hdf5 {

/// Silences the library, and gives it the filters that detectors use. Call it before anything else.
void start_library();

struct LibraryError : Error {
  using Error::Error;
};

/// Throws that, with the library's deepest cause.
[[noreturn]] void fail_in_library();

template <class Status>
Status checked(Status status) {
  if (status < 0) fail_in_library();
  return status;
}

/// Owns an identifier of any kind.
class Id {
 public:
  Id() = default;
  /// Throws if the call that gave it has failed.
  explicit Id(hid_t id) : id_(checked(id)) {}
  static std::optional<Id> if_valid(hid_t id) { return id < 0 ? std::nullopt : std::optional(Id(id)); }
  Id(Id&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Id& operator=(Id&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Id() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

/// For reading.
Id open_file(const std::string& path);
/// Empty unless the dataset of these creation properties is chunked.
std::vector<hsize_t> chunk_of(hid_t creation);

/// Of a dataset whose frames have a format.
inline constexpr const char* kFormatAttribute = "framecast_format";

/// As h5py has them: a complex number is a compound of `r` and `i`, and a boolean an enumeration.
Id type_of(DType dtype);
/// Nothing if frames cannot hold it. Its byte order does not matter.
std::optional<DType> dtype_of(hid_t type);
/// UTF-8, of any length.
Id text_type();

/// Empty if there is no such attribute, or it is not one text.
std::string text_attribute(hid_t object, const char* name);

}  // namespace framecast::files::hdf5
