#pragma once

#include <cstdint>
#include <string>

namespace framecast::files {

inline constexpr const char* kHdf5Suffixes = "h5|hdf5|hdf|he5|nxs|nx|nx5|nexus";
inline constexpr const char* kTiffSuffixes = "tif|tiff|btf|tf8";

enum class OutputFormat : std::uint8_t { raw, npy, mcap, hdf5, tiff };

/// What a file of this name should hold. Throws if the name promises a format that Framecast does not write.
OutputFormat output_format(const std::string& path);

}  // namespace framecast::files
