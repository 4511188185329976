#pragma once

#include <cstdint>
#include <string>

namespace framecast::files {

enum class OutputFormat : std::uint8_t { raw, npy, mcap };

/// What a file of this name should hold. Throws if the name promises a format that Framecast does not write.
OutputFormat output_format(const std::string& path);

}  // namespace framecast::files
