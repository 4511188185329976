#pragma once

#include "files/frame_sink.hpp"

namespace framecast::files::hdf5 {

/// Writes the layout in docs/files.md.
std::unique_ptr<FrameSink> open_nexus_sink(const std::string& path, bool replace, const std::string& stream);

}  // namespace framecast::files::hdf5
