#pragma once

#include "files/frame_sink.hpp"

namespace framecast::files::tiff {

/// Writes each frame as an uncompressed page. A name that ends in .btf or .tf8 is BigTIFF. Any other is
/// classic TIFF, which more programs open, and goes on in numbered files at its limit of 4 GiB.
std::unique_ptr<FrameSink> open_sink(const std::string& path, bool replace);

}  // namespace framecast::files::tiff
