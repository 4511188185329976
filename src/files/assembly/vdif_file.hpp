#pragma once

#include "files/frame_source.hpp"
#include "files/input_file.hpp"

namespace framecast::files {

/// The data frames of a .vdif file, each with its header, as if they were datagrams. A regular file is
/// checked whole first. Errors in opening do not name the file.
std::unique_ptr<FrameSource> open_vdif_file(InputFile file);

}  // namespace framecast::files
