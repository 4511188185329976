#include "files/output_format.hpp"

#include <array>

#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::files {
namespace {

// Containers of arrays or packets. Raw frames can make a true .jpg or .h264, so such names are left to the
// user.
constexpr std::array<std::pair<const char*, const char*>, 7> kUnwritten{{{"npz", "NumPy archive"},
                                                                         {"zarr", "Zarr"},
                                                                         {"fits|fit", "FITS"},
                                                                         {"nc", "netCDF"},
                                                                         {"mat", "MATLAB"},
                                                                         {"pcap|pcapng", "capture"},
                                                                         {"bag", "ROS bag"}}};

}  // namespace

OutputFormat output_format(const std::string& path) {
  for (const auto& [suffixes, format] : kUnwritten) {
    if (!engine::has_suffix(path, suffixes)) continue;
    engine::fail(ErrorCode::invalid_argument,
                 "cannot write {}: Framecast writes no {} files; use .mcap for a recording or, with sub, "
                 ".npy, .h5 or .tif for an array, or .raw for bytes",
                 engine::quote(path), format);
  }
  if (engine::has_suffix(path, "mcap")) return OutputFormat::mcap;
  if (engine::has_suffix(path, kHdf5Suffixes)) return OutputFormat::hdf5;
  if (engine::has_suffix(path, kTiffSuffixes)) return OutputFormat::tiff;
  return engine::has_suffix(path, "npy") ? OutputFormat::npy : OutputFormat::raw;
}

}  // namespace framecast::files
