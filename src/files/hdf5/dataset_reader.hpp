#pragma once

#include "files/isolated_source.hpp"

namespace framecast::files::hdf5 {

/// The steps along a dataset's first axis. `wanted` is as for `choose_datasets`. Errors do not name the file.
std::unique_ptr<StackReader> open_dataset(const std::string& path, const std::string& wanted);

}  // namespace framecast::files::hdf5
