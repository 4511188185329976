#pragma once

// The HDF5 filters that detectors and h5py use, beyond the library's own. They only decode.

#include "files/hdf5/library.hpp"
#include "images/compression.hpp"

namespace framecast::files::hdf5 {

void register_filters();

/// Declares that the dataset's chunks are frames that were compressed in this way.
void declare_filter(hid_t creation, images::Compression compression, std::size_t element_bytes);

}  // namespace framecast::files::hdf5
