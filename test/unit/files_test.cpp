// What the commands cannot be made to show. Their tests check all else against NumPy.
#include "files/file_sink.hpp"

#include <sys/mman.h>

#include <filesystem>

#include "files/array_source.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

/// What a .npy file says it holds, after frames of these sizes.
std::string written(const Description& description, const std::vector<std::size_t>& sizes) {
  const auto path =
      std::filesystem::temp_directory_path() / ("framecast-" + std::to_string(getpid()) + ".npy");
  std::string result;
  {
    files::FileSink sink(path, true);
    sink.begin(description);
    sink.flush();
    result = error_of([&] {
      for (const std::size_t size : sizes) sink.write(description, std::vector<std::byte>(size), {});
    });
    sink.flush();
  }
  result = to_string(files::ArraySource(files::InputFile(path)).description()) + "; " + result;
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

TEST_CASE("a Fortran-ordered array gives the same frames in blocks of any size", "[files]") {
  // Columns of 5,000 are skipped through, and those of 7 are read through.
  const std::size_t frames = GENERATE(7U, 5000U);
  const std::size_t block_bytes = GENERATE(1U, 3 * 24U, 1000 * 24U, 1U << 20U);
  const auto value = [](std::size_t frame, std::size_t row, std::size_t column) {
    return static_cast<std::uint32_t>(frame * 100 + row * 10 + column);
  };
  std::vector<std::uint32_t> stored(frames * 6);
  for (std::size_t place = 0; place < frames * 6; ++place)
    stored[place] = value(place % frames, place / frames % 2, place / frames / 2);
  const engine::Fd memory(memfd_create("array", 0));
  REQUIRE(write(memory.get(), stored.data(), stored.size() * 4) > 0);
  const files::InputFile file("/proc/self/fd/" + std::to_string(memory.get()));

  files::FortranReader reader({.shape = {frames, 2, 3}, .item_bytes = 4}, block_bytes);
  std::size_t wrong = 0;
  for (std::size_t turn = 0; turn < frames + 2; ++turn) {
    std::array<std::uint32_t, 6> frame{};
    reader.read(file, turn % frames, std::as_writable_bytes(std::span(frame)));
    for (std::size_t item = 0; item < 6; ++item)
      wrong += frame.at(item) != value(turn % frames, item / 3, item % 3) ? 1U : 0U;
  }
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace framecast::test
