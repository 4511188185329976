// Any frame of any description: an error, or a picture of which every view can be made.
#include <array>

#include "fuzz/input.hpp"
#include "images/shrink.hpp"

namespace framecast::test {

void fuzz(Input& input) try {
  const auto small = [&](std::size_t most) {
    const std::vector<std::byte> byte = input.bytes(1);
    return byte.empty() ? 0 : std::to_integer<std::size_t>(byte[0]) % (most + 1);
  };
  constexpr std::array kFormats{"",     "",     "",      "bgr",    "rggb", "nv12", "i420",
                                "yuyv", "uyvy", "bslz4", "bszstd", "lz4",  "zstd", "zlib"};
  Description description{.dtype = static_cast<DType>(small(20)),
                          .format = kFormats.at(small(kFormats.size() - 1))};
  description.shape.resize(small(4));
  description.strides.resize(small(3) == 0 ? description.shape.size() : 0);
  for (std::size_t& length : description.shape) length = small(12);
  for (std::size_t& stride : description.strides) stride = small(40);
  const images::Region region{small(9), small(9), small(20), small(20)};
  const std::vector<std::byte> frame = input.bytes(4096);
  description.frame_bytes = frame.size() + small(255);
  const images::Picture picture(description, frame);
  for (const images::Tile& tile :
       {shrink(picture, region, 3, 5), waveform(picture, region, 4), spectrum(picture, region, 4)})
    promise(!tile.levels.empty() && tile.levels.size() == tile.width * tile.height * tile.channels &&
            tile.width <= 4);
  promise(!sample_levels(picture, region).empty() &&
          !picture.text(picture.width() - 1, picture.height() - 1).empty());
} catch (const Error&) {
  return;
}

}  // namespace framecast::test
