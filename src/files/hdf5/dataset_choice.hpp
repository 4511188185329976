#pragma once

#include <vector>

#include "files/hdf5/library.hpp"

namespace framecast::files::hdf5 {

/// The paths of the datasets that hold a file's frames, in order. They are several for a group of links named
/// data_000001 and so on, as DECTRIS's detectors write. `wanted` is a dataset, a group or empty. Throws, and
/// lists the candidates, unless one is meant.
std::vector<std::string> choose_datasets(hid_t file, const std::string& wanted);

/// Throws with the name of the file that a link leads to, if that is the trouble.
Id open_object(hid_t file, const std::string& path);

std::vector<std::size_t> shape_of(hid_t dataset);

}  // namespace framecast::files::hdf5
