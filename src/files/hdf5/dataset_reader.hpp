#pragma once

#include "files/isolated_source.hpp"

namespace framecast::files::hdf5 {

/// The steps along a dataset's first axis, or all of it if its shape is `frame_shape`. `wanted` is as for
/// `choose_datasets`. Errors do not name the file.
std::unique_ptr<StackReader> open_dataset(const std::string& path, const std::string& wanted,
                                          const std::vector<std::size_t>& frame_shape);

}  // namespace framecast::files::hdf5
