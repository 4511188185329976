#pragma once

#include "files/frame_sink.hpp"

namespace framecast::files::hdf5 {

/// Writes the layout in docs/files.md.
std::unique_ptr<FrameSink> open_nexus_sink(const std::string& path, bool replace, const Contents& contents);

}  // namespace framecast::files::hdf5
