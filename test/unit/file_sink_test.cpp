// Streams that only the SDK can publish. The command-line tests check all else against NumPy.
#include "pipeline/files/file_sink.hpp"

#include <filesystem>

#include "pipeline/files/file_source.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

/// What a .npy file says it holds, after frames of these sizes.
std::string written(const Description& description, const std::vector<std::size_t>& sizes) {
  const auto path =
      std::filesystem::temp_directory_path() / ("framecast-" + std::to_string(getpid()) + ".npy");
  std::string result;
  {
    pipeline::FileSink sink(path);
    sink.begin(description);
    sink.flush();
    result = error_of([&] {
      for (const std::size_t size : sizes) sink.write(std::vector<std::byte>(size));
    });
    sink.flush();
  }
  result = to_string(pipeline::FileSource(path, std::nullopt).description()) + "; " + result;
  std::filesystem::remove(path);
  return result;
}

TEST_CASE("frames that NumPy has no type for are written as what it does have", "[files]") {
  check_contains(written({.shape = {3}, .dtype = DType::ci16, .frame_bytes = 12}, {12}),
                 "i16[3,2], 12 B; (nothing");
  check_contains(written({.shape = {4, 4}, .format = "nv12", .frame_bytes = 24}, {24}),
                 "u8[24], 24 B; (nothing");
  check_contains(written({.dtype = DType::f32, .frame_bytes = 40}, {20, 20}), "f32[5], 20 B; (nothing");
}

TEST_CASE("a frame of another size stops a .npy file, which stays valid", "[files]") {
  check_contains(written({.frame_bytes = 40}, {20, 20, 21}), "u8[20], 20 B; cannot write");
}

}  // namespace
}  // namespace framecast::test
