#pragma once

#include "files/isolated_source.hpp"

namespace framecast::files::tiff {

/// A folder's TIFF files, in natural order: 9 comes before 10. Throws if it has none.
std::vector<std::string> files_in(const std::string& folder);

/// Each page of each file is a frame. Thumbnails are left out. An error names the file if there are several.
std::unique_ptr<StackReader> open_stack(std::vector<std::string> paths);

}  // namespace framecast::files::tiff
