#include "files/frame_sink.hpp"

#include "files/file_sink.hpp"
#include "files/hdf5/nexus_sink.hpp"
#include "files/output_format.hpp"
#include "files/tiff/tiff_sink.hpp"

namespace framecast::files {

std::unique_ptr<FrameSink> open_sink(const std::string& path, bool replace, const Contents& contents) {
  const OutputFormat format = output_format(path);
  if (format == OutputFormat::hdf5) return hdf5::open_nexus_sink(path, replace, contents);
  if (format == OutputFormat::tiff) return tiff::open_sink(path, replace);
  return std::make_unique<FileSink>(path, replace);
}

}  // namespace framecast::files
