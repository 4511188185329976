// The header of a .npy file: an error, or a shape that can be written and read again.
#include "files/npy.hpp"

#include "fuzz/input.hpp"

namespace framecast::test {
namespace {

files::NpyHeader read_from(Input& input) {
  return files::read_npy_header([&](Bytes into) {
    return static_cast<std::size_t>(copy_bytes(input.bytes(into.size()), into.data()) - into.data());
  });
}

}  // namespace

void fuzz(Input& input) {
  files::NpyHeader header;
  try {
    header = read_from(input);
  } catch (const Error&) {
    return;
  }
  if (header.shape.empty()) return;
  const std::string written =
      files::write_npy_header(header.shape[0], {header.shape.begin() + 1, header.shape.end()}, header.dtype);
  Input again(std::as_bytes(std::span(written)));
  const files::NpyHeader read = read_from(again);
  promise(read.shape == header.shape && read.dtype == header.dtype && read.data_offset == written.size());
}

}  // namespace framecast::test
