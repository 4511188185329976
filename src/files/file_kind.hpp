#pragma once

#include "files/unpack.hpp"

namespace framecast::files {

enum class FileKind : std::uint8_t { unknown, npy, capture, mcap, hdf5, tiff };

/// Replaces a packed file with its content, and tells that by its first bytes. Throws, with advice, for a
/// kind that is often mistaken for these. `member` is as for `unpack`.
FileKind identify(InputFile& file, const std::string& member = "");

}  // namespace framecast::files
